"""A web server on loopback, with or without TLS, and a proxy that a user might have."""

import json
import os
import select
import socket
import ssl
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import trustme

NAMES = ("localhost", "127.0.0.1", "api.shop.test", "other.shop.test", "api.openai.com")
BEDROCK = "bedrock-runtime.us-east-1.amazonaws.com"
_AUTHORITY = trustme.CA()


def isolated(environment, folder):
    """An environment with no proxy, which trusts only these servers."""
    _AUTHORITY.cert_pem.write_to_path(path := os.path.join(folder, "users-roots.pem"))
    words = ("proxy", "cert", "_ca_", "cainfo", "ssl")
    kept = {name: value for name, value in environment.items() if not any(word in name.lower() for word in words)}
    kept.pop("AWS_ENDPOINT_URL", None)
    return kept | {"SSL_CERT_FILE": path, "AWS_EC2_METADATA_DISABLED": "true"}


class _Server(ThreadingHTTPServer):
    def start(self):
        self.requests, self.closing = [], threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        pass


class Web(_Server):
    """`answer(request)` replies by `request.reply`, or writes to `request.wfile`. By default it counts the requests."""

    def __init__(self, is_secure=True):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.host = f"localhost:{self.server_port}"
        self.url = f"{'https' if is_secure else 'http'}://{self.host}"
        self.answer = lambda request: request.reply(f'{{"n": {len(self.requests)}}}'.encode())
        if is_secure:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            _AUTHORITY.issue_cert(*NAMES, BEDROCK).configure_cert(context)
            self.socket = context.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        self.start()

    @property
    def seen(self):
        return [f"{request.method} {request.path}" for request in self.requests]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def take(self):
        self.body = self.rfile.read(int(self.headers.get("content-length", 0)))
        while "transfer-encoding" in self.headers:
            size = int(self.rfile.readline(), 16)
            self.body += self.rfile.read(size + 2)[:-2]
            if not size:
                break
        request = SimpleNamespace(method=self.command, path=self.path, headers=self.headers, body=self.body)
        self.server.requests.append(request)
        self.server.answer(self)

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = take

    def reply(self, body=b"", status=200, headers=()):
        body = json.dumps(body).encode() if isinstance(body, dict) else body
        self.send_response_only(status)
        for name, value in [*headers, ("Content-Length", len(body))]:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def stream(self, pieces, kind="text/event-stream"):
        self.wfile.write(f"HTTP/1.1 200 OK\r\nContent-Type: {kind}\r\nTransfer-Encoding: chunked\r\n\r\n".encode())
        for piece in pieces:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))
        self.wfile.write(b"0\r\n\r\n")

    def log_message(self, *_):
        pass


class UsersProxy(_Server):
    """Leads every CONNECT to one server, and answers any other request itself."""

    def __init__(self, web):
        super().__init__(("127.0.0.1", 0), _ProxyHandler)
        self.to = web.server_address
        self.variables = dict.fromkeys(("HTTPS_PROXY", "http_proxy"), f"http://me:pw@127.0.0.1:{self.server_port}")
        self.start()


class _ProxyHandler(_Handler):
    def do_GET(self):
        self.server.requests.append((self.path, self.headers["proxy-authorization"]))
        self.reply(b"by proxy")

    def do_CONNECT(self):
        self.server.requests.append((self.path, self.headers["proxy-authorization"]))
        self.close_connection = True
        with socket.create_connection(self.server.to) as server, suppress(OSError):
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            other = {server: self.connection, self.connection: server}
            while (ready := select.select(list(other), [], [], 60)[0]) and (data := ready[0].recv(65536)):
                other[ready[0]].sendall(data)
