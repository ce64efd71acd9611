"""Serves the built demo and a model folder on loopback, with `inlaid serve` beside them for the page's switch."""

import argparse
import contextlib
import errno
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


def create_app(folder: Path, server_url: str, server: "subprocess.Popen[bytes]") -> Starlette:
    model = f"./models/{folder.name}/"

    async def settings(_: Request) -> JSONResponse:
        running = server.returncode is None
        return JSONResponse({"model": model, "title": folder.name, "server": server_url if running else None})

    routes = [
        Route("/settings.json", settings),
        # A folder in the Hugging Face cache is made of links.
        Mount(model[1:-1], StaticFiles(directory=folder, follow_symlink=True)),
        Mount("/", StaticFiles(directory=SITE, html=True)),
    ]
    return Starlette(routes=routes, middleware=[Middleware(TrustedHostMiddleware, allowed_hosts=NAMES)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", metavar="MODEL_FOLDER", type=Path, help="a folder that `inlaid export` wrote")
    parser.add_argument("--port", type=int, default=8080, help="the page's; 0 takes a free one (default: %(default)s)")
    parser.add_argument("--server-port", type=int, default=0, help="the model server's (default: a free one)")
    arguments = parser.parse_args()
    folder = arguments.folder.resolve()
    if not (SITE / "index.html").is_file():
        sys.exit("The site is not built: run `make site`.")
    if not (folder / "config.json").is_file():
        sys.exit(f"{arguments.folder} is not a model folder: write one with `inlaid export MODEL {arguments.folder}`.")

    listener = listen(arguments.port, "--port (with make, PORT=N)")
    port = listener.getsockname()[1]
    with listen(arguments.server_port, "--server-port") as probe:
        server_port = probe.getsockname()[1]

    # uvicorn shuts down on either signal, and then raises it again. Both should unwind, so that the server stops too.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt), listener, model_server(folder, server_port, port) as server:
        app = create_app(folder, f"http://{HOST}:{server_port}", server)
        config = uvicorn.Config(app, headers=HEADERS, log_level="warning", ws="none", timeout_graceful_shutdown=2)
        print(f"The demo is at http://{HOST}:{port}/ (Ctrl-C stops it)", flush=True)
        uvicorn.Server(config).run([listener])


if __name__ == "__main__":
    main()
