"""A loopback web server that serves files with ranges, and misbehaves on request."""

import hashlib
import json
import re
import threading
from collections import defaultdict
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit


@dataclass
class Reply:
    body: bytes = b""
    status: int = 200
    headers: dict = field(default_factory=dict)
    """A value of None leaves the header out."""
    stop_after: int | None = None
    """Send only so many bytes of the body, then hang up."""
    hang: bool = False
    """Keep the connection open instead of hanging up."""


def json_reply(document, status=200):
    return Reply(json.dumps(document).encode(), status, {"Content-Type": "application/json"})


def file_reply(body, request, *, ranges=True, etag=True):
    headers = {"ETag": f'"{hashlib.md5(body).hexdigest()}"'} if etag else {}
    wanted = re.fullmatch(r"bytes=(\d+)-(\d*)", request.headers.get("Range", ""))
    changed = request.headers.get("If-Range", headers.get("ETag")) != headers.get("ETag")
    if not (wanted and ranges) or changed:
        return Reply(body, 200, headers)
    first, last = int(wanted[1]), min(int(wanted[2] or len(body)), len(body) - 1)
    if first >= len(body):
        return Reply(status=416)
    headers["Content-Range"] = f"bytes {first}-{last}/{len(body)}"
    return Reply(body[first : last + 1], 206, headers)


@dataclass
class Request:
    path: str
    query: dict
    headers: dict
    json: object


class Site:
    def __init__(self):
        self.url = ""
        self.routes = {}
        """Path to bytes, or to a function from a request to a reply."""
        self.faults = defaultdict(list)
        """Path to functions that each alter one reply, in turn."""
        self.requests = []
        self.closing = threading.Event()

    def reply_to(self, request):
        self.requests.append(request)
        route = self.routes.get(request.path, lambda _: Reply(b"no such page", 404))
        reply = file_reply(route, request) if isinstance(route, bytes) else route(request)
        return self.faults[request.path].pop(0)(reply) if self.faults[request.path] else reply

    def ranges_asked(self):
        return [request.headers.get("Range") for request in self.requests]


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        site, url = self.server.site, urlsplit(self.path)
        sent = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
        request = Request(unquote(url.path), dict(parse_qsl(url.query)), dict(self.headers), sent)
        reply = site.reply_to(request)
        with suppress(ConnectionError):
            self.send_response(reply.status)
            for name, value in {"Content-Length": len(reply.body), **reply.headers}.items():
                if value is not None:
                    self.send_header(name, value)
            self.end_headers()
            self.wfile.write(memoryview(reply.body)[: reply.stop_after])
        if reply.hang:
            site.closing.wait()

    do_POST = do_GET

    def log_message(self, *_):
        pass


@contextmanager
def running_site():
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.site = Site()
        server.site.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server.site
        finally:
            server.site.closing.set()
            server.shutdown()
