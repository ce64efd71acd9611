"""Writes what the JavaScript fallback must know of the core and the server, since it works without Python.

python build/client_tables.py js/api/tables.json
"""

import json
import sys
from pathlib import Path
from typing import Any

from inlaid.core.reply.options import Sampling
from inlaid.core.request.parts import FILE_PARTS, source_forms
from inlaid.server.schemas import Body, ChatRequest, FeaturesRequest


def tables() -> dict[str, Any]:
    routes: dict[str, type[Body]] = {"chat/completions": ChatRequest, "features": FeaturesRequest}
    return {
        "parts": {name: {"kind": kind, "forms": source_forms(name)} for name, kind in FILE_PARTS.items()},
        "replyOptions": " ".join(sorted(Sampling.names())),
        "fields": {route: " ".join(sorted(body.model_fields)) for route, body in routes.items()},
    }


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(json.dumps(tables(), indent=2) + "\n")
