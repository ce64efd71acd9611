from inlaid.cli import main

raise SystemExit(main())
