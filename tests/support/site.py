"""A web server on loopback, for the package's files, model folders, and any answer that a test makes up."""

import itertools
import mimetypes
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

ISOLATED = {"Cross-Origin-Opener-Policy": "same-origin", "Cross-Origin-Embedder-Policy": "require-corp"}


class Site:
    """`mounts` maps a path's start to a folder or a file. `routes` maps one to a function of the request."""

    def __init__(self, headers=None):
        self.headers = dict(headers or {})
        self.mounts, self.routes, self.blobs = {}, {}, {}
        self.requests = []  # (method, path, headers)
        self._numbers = itertools.count()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), type("Handler", (_Handler,), {"site": self}))
        self._server.handle_error = lambda *_: None  # clients hang up on purpose
        self.host = f"127.0.0.1:{self._server.server_port}"
        self.url = f"http://{self.host}"
        threading.Thread(target=self._server.serve_forever, kwargs={"poll_interval": 0.02}, daemon=True).start()

    def mount(self, path):
        """The URL of a file or a folder."""
        path = Path(path)
        known = next((prefix for prefix, mounted in self.mounts.items() if mounted == path), None)
        prefix = known or f"/files/{next(self._numbers)}/{path.name}"
        self.mounts[prefix] = path
        return self.url + quote(prefix)

    def blob(self, data):
        name = f"/blobs/{next(self._numbers)}"
        self.blobs[name] = data
        return name

    def downloads(self, ending):
        return sum(method == "GET" and path.endswith(ending) for method, path, _ in self.requests)

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self, status=200, body=b"", headers=None, length=None):
        """A `length` other than the body's makes a download that breaks off."""
        self.send_response(status)
        for name, value in {**self.site.headers, **(headers or {})}.items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(len(body) if length is None else length))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)
        self.close_connection |= length is not None

    def send_file(self, path, headers=None):
        if not path.is_file():
            return self.answer(404)
        status = path.stat()
        kind = mimetypes.guess_type(path)[0] or "application/octet-stream"
        tag = f'"{status.st_mtime_ns:x}-{status.st_size:x}"'
        self.answer(200, b"", {"Content-Type": kind, "ETag": tag, **(headers or {})}, status.st_size)
        self.close_connection = False
        if self.command != "HEAD":
            with path.open("rb") as file:
                shutil.copyfileobj(file, self.wfile, 1 << 20)
        return None

    def do_GET(self):
        site, path = self.site, unquote(urlsplit(self.path).path)
        if path.startswith("/blobs/"):
            return self.answer(body=site.blobs.pop(path))
        site.requests.append((self.command, path, self.headers))
        for prefix, route in site.routes.items():
            if path.startswith(prefix):
                return route(self)
        for prefix, mounted in reversed(site.mounts.items()):
            if (path == prefix or path.startswith(prefix + "/")) and ".." not in path.split("/"):
                file = mounted / path[len(prefix) :].lstrip("/")
                return self.send_file(file / "index.html" if file.is_dir() else file)
        return self.answer(404)

    do_HEAD = do_OPTIONS = do_CONNECT = do_GET  # as a proxy, it notes requests and sends none on

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        return self.answer(body=self.site.blob(body).encode()) if self.path == "/blobs" else self.do_GET()

    def log_message(self, *_):
        pass
