"""A proxy on loopback, in front of the tests' S3 server, that breaks off, alters or refuses chosen requests."""

import http.client
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Proxy(ThreadingHTTPServer):
    """
    `fault(method, path)` gives None, a status and a code to answer with, "alter", or where to cut: "before" the
    server has any of the request, half-way through "sending" it, "after" it is done, or half-way through "answering".
    """

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream, self.requests = port, []
        self.fault = lambda *_: None
        self.variables = {"AWS_ENDPOINT_URL_S3": f"http://127.0.0.1:{self.server_port}"}
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def cut_at(self, step, how, counted=("GET", "PUT", "POST", "DELETE")):
        """That request is cut so, and no later one gets through."""

        def fault(*_):
            earlier = sum(method in counted for method, _ in self.requests[:-1])
            if earlier >= step:
                return "before"
            return how if earlier == step - 1 and self.requests[-1][0] in counted else None

        self.requests.clear()
        self.fault = fault


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.command, self.path))
        fault = self.server.fault(self.command, self.path)
        self.close_connection = True
        if isinstance(fault, tuple):
            self.answer(
                fault[0], [], f"<Error><Code>{fault[1]}</Code><Message>{self.headers}</Message></Error>".encode()
            )
        elif fault != "before":
            upstream = http.client.HTTPConnection("127.0.0.1", self.server.upstream, timeout=60)
            try:
                self.forward(upstream, body, fault)
            finally:
                upstream.close()

    do_GET = do_PUT = do_POST = do_DELETE = relay

    def forward(self, upstream, body, fault):
        headers = {name: value for name, value in self.headers.items() if name != "Expect"}
        upstream.request(self.command, self.path, body[: len(body) // 2] if fault == "sending" else body, headers)
        if fault == "sending" and body:
            return
        response = upstream.getresponse()
        data = response.read()
        if fault not in ("sending", "after"):
            data = data[:-1] + bytes([data[-1] ^ 1]) if fault == "alter" else data
            self.answer(response.status, response.getheaders(), data, whole=fault != "answering")

    def answer(self, status, headers, data, whole=True):
        self.send_response_only(status)
        for name, value in headers:
            if name.lower() not in ("content-length", "transfer-encoding", "connection"):
                self.send_header(name, value)
        self.send_header("Content-Length", len(data))
        self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(data if whole else data[: len(data) // 2])

    def log_message(self, *_):
        pass
