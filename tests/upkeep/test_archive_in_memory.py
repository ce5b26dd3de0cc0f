"""`archive` in the quick tier, which has no S3 server. test_archive.py has the tests on a real one."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

import pytest
from support import s3
from support.stores import sealed_run, segment


class Bucket(BaseHTTPRequestHandler):
    """Answers the three requests of a first `archive`, which put, get and list objects, from `server.objects`."""

    protocol_version = "HTTP/1.1"

    def do_PUT(self):
        self.server.objects[self.key()] = self.rfile.read(int(self.headers["Content-Length"]))
        self.answer(b"")

    def do_GET(self):
        if self.key():
            self.answer(self.server.objects[self.key()])
            return
        (prefix,) = parse_qs(urlsplit(self.path).query)["prefix"]
        keys = [key for key in self.server.objects if key.startswith(prefix)]
        listed = "".join(f"<Contents><Key>{key}</Key><ETag>1</ETag></Contents>" for key in keys)
        self.answer(f"<ListBucketResult>{listed}</ListBucketResult>".encode())

    def key(self):
        return unquote(urlsplit(self.path).path).removeprefix("/bucket").removeprefix("/")

    def answer(self, body):
        self.send_response_only(200)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def objects(ag):
    with ThreadingHTTPServer(("127.0.0.1", 0), Bucket) as server:
        server.objects = {}
        ag.env |= s3.variables(server.server_port)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server.objects
        server.shutdown()


def test_segments_move_to_the_bucket_and_their_runs_are_read_from_there(ag, objects):
    run = sealed_run(ag)
    events = ag.events("--run", run)
    files = [ag.store / segment(1), ag.store / segment(2)]
    contents = [path.read_bytes() for path in files]

    assert ag("archive", "--to", "s3://bucket/cold").json["archived"] == [1, 2]
    assert list(objects.values()) == contents
    assert all(key.startswith("cold/") for key in objects)
    assert not any(path.exists() for path in files)
    assert ag.events("--run", run) == events
