"""Serves the built demo and model folders on loopback, with `inlaid serve` on the first one for the page's switch."""

import argparse
import contextlib
import errno
import json
import math
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from pathlib import Path

import uvicorn
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from inlaid.core.generation.weights import SUFFIXES

SITE = Path(__file__).parents[1] / "web/dist"
HOST = "127.0.0.1"
NAMES = (HOST, "localhost")
HEADERS = [
    # Cross-origin isolation, which lets WebAssembly use threads.
    ("Cross-Origin-Opener-Policy", "same-origin"),
    ("Cross-Origin-Embedder-Policy", "require-corp"),
    # A worker takes its policy from its own response, and not from the page's tag.
    ("Content-Security-Policy", "script-src 'self' 'wasm-unsafe-eval'"),
    # Files are kept and checked against their ETag, so a rebuilt site shows at the next reload.
    ("Cache-Control", "no-cache"),
]


def listen(port: int, flag: str) -> socket.socket:
    try:
        return socket.create_server((HOST, port))
    except (OSError, OverflowError) as error:
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            sys.exit(f"Port {port} is taken. Stop what is using it, or choose another with {flag}.")
        sys.exit(f"Cannot listen on port {port}: {error}. Choose another with {flag}.")


@contextlib.contextmanager
def model_server(folder: Path, port: int, page_port: int) -> Iterator["subprocess.Popen[bytes]"]:
    origins = [f"--allow-origin=http://{name}:{page_port}" for name in NAMES]
    command = [sys.executable, "-m", "inlaid", "serve", str(folder), f"--port={port}", "--drain-seconds=1", *origins]
    process = subprocess.Popen(command)

    def report_failure() -> None:
        if process.wait() > 0:
            print("The model server has stopped. The page still runs the model in the browser.", file=sys.stderr)

    threading.Thread(target=report_failure, daemon=True).start()
    try:
        yield process
    finally:
        process.terminate()
        try:
            process.wait(10)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


def download_megabytes(folder: Path) -> int | None:
    """What a browser without WebGPU downloads: the int8 weights, or else the fp32 ones, and the small files."""
    manifest = folder / "inlaid.json"
    if not manifest.is_file():
        return None
    listed = json.loads(manifest.read_text(encoding="utf-8"))
    chosen = next((dtype for dtype in ("int8", "fp32") if dtype in listed["dtypes"]), listed["dtypes"][0])

    def is_downloaded(name: str) -> bool:
        dtypes = [dtype for dtype, suffix in SUFFIXES.items() if f"{suffix}.onnx" in name.replace(".direct", "")]
        return not dtypes or max(dtypes, key=lambda dtype: len(SUFFIXES[dtype])) == chosen

    return math.ceil(sum(file["size"] for name, file in listed["files"].items() if is_downloaded(name)) / 1e6)


def create_app(folders: list[Path], server_url: str, server: "subprocess.Popen[bytes]") -> Starlette:
    first, *others = (
        {"model": f"./models/{folder.name}/", "title": folder.name, "megabytes": download_megabytes(folder)}
        for folder in folders
    )

    async def settings(_: Request) -> JSONResponse:
        running = server.returncode is None
        return JSONResponse({"models": [first | {"server": server_url if running else None}, *others]})

    routes = [
        Route("/settings.json", settings),
        # A folder in the Hugging Face cache is made of links.
        *(Mount(f"/models/{folder.name}", StaticFiles(directory=folder, follow_symlink=True)) for folder in folders),
        Mount("/", StaticFiles(directory=SITE, html=True)),
    ]
    return Starlette(routes=routes, middleware=[Middleware(TrustedHostMiddleware, allowed_hosts=NAMES)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "folders", metavar="MODEL_FOLDER", nargs="+", type=Path, help="folders that `inlaid export` wrote"
    )
    parser.add_argument("--port", type=int, default=8080, help="the page's; 0 takes a free one (default: %(default)s)")
    parser.add_argument("--server-port", type=int, default=0, help="the model server's (default: a free one)")
    arguments = parser.parse_args()
    folders = [folder.resolve() for folder in arguments.folders]
    if not (SITE / "index.html").is_file():
        sys.exit("The site is not built: run `make site`.")
    for folder in arguments.folders:
        if not (folder / "config.json").is_file():
            sys.exit(f"{folder} is not a model folder: write one with `inlaid export MODEL {folder}`.")
    if len({folder.name for folder in folders}) < len(folders):
        sys.exit("The model folders need different names, because the menu lists them by name.")

    listener = listen(arguments.port, "--port (with make, PORT=N)")
    port = listener.getsockname()[1]
    with listen(arguments.server_port, "--server-port") as probe:
        server_port = probe.getsockname()[1]

    # uvicorn shuts down on either signal, and then raises it again. Both should unwind, so that the server stops too.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt), listener, model_server(folders[0], server_port, port) as server:
        app = create_app(folders, f"http://{HOST}:{server_port}", server)
        config = uvicorn.Config(app, headers=HEADERS, log_level="warning", ws="none", timeout_graceful_shutdown=2)
        print(f"The demo is at http://{HOST}:{port}/ (Ctrl-C stops it)", flush=True)
        uvicorn.Server(config).run([listener])


if __name__ == "__main__":
    main()
