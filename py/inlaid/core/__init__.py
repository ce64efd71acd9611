"""Everything Inlaid decides. No I/O: it imports only the standard library, numpy and jinja2."""
