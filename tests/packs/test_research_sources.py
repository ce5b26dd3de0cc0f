"""`research read` on pages of a server on loopback, and on folders."""

import gzip
import json

import pytest
from support.models import ModelServer, Reply

TEXT = (
    "The pump\u2019s seal fails in frost \u2013 every caf\u00e9 in the north has seen it happen at least once a winter."
)
PAGE = f"<html><title>Pumps</title><nav><a href=/>Home page</a></nav><article><p>{TEXT * 4}</p></article></html>"
HTML = {"content-type": "text/html; charset=windows-1252"}


class Site(ModelServer):
    def reply_to(self, request):
        request.text = "{}"
        return super().reply_to(request)


@pytest.fixture
def site(ag, run, model):
    ag.env["AG_MODEL"] = "gpt-scripted"
    claim = {"text": "Frost breaks it", "quote": "The pump's seal fails in frost - every cafe\u0301"}
    model.default = lambda _: json.dumps({"claims": [claim]})
    ag("pack-load", "research", "--set", "max_read_bytes=50000", "--set", "max_sources=3")
    with Site() as server:
        yield server


def test_a_pages_text_is_read_once_and_its_quote_is_found_in_any_shape(ag, site):
    site.queue(Reply(status=302, body=b"", headers={"location": "/b"}), Reply(body=PAGE.encode("cp1252"), headers=HTML))
    for _ in range(2):
        assert ag("research", "read", f"{site.url}/a").out == "source#1 Pumps\n  claim#1 Frost breaks it\n"
    source = ag.objects("--kind", "source")["source#1"]
    assert (source["url"], TEXT in source["text"], "Home" in source["text"]) == (f"{site.url}/a", True, False)
    assert len(site.requests) == 2


@pytest.mark.parametrize(
    ("reply", "status", "told"),
    [
        (Reply(status=404, body=b""), 1, "HTTP 404"),
        (Reply(body=b"%PDF", headers={"content-type": "application/pdf"}), 2, "application/pdf"),
        (Reply(body=gzip.compress(b"a" * 9**7), headers=HTML | {"content-encoding": "gzip"}), 2, "max_read_bytes"),
        (Reply(body=b"word " * 9000, headers={"content-type": "text/plain"}), 2, "max_sources"),
        (Reply(status=302, body=b"", headers={"location": "/again"}), 1, "redirected more"),
        (Reply(body=b"<html><script>x()</script></html>", headers=HTML), 2, "has no text"),
        (Reply(body=b"", headers=HTML), 2, "has no text"),
    ],
)
def test_a_page_past_the_limits_adds_nothing(ag, site, reply, status, told):
    site.default = lambda _: reply
    assert told in ag("research", "read", site.url, status=status).message
    assert ag.objects() == {}


def test_a_folder_is_read_without_its_hidden_linked_and_binary_files(ag, site):
    (folder := ag.cwd / "notes" / "sub").mkdir(parents=True)
    (folder / "a.txt").write_text(TEXT, "utf-16")
    (folder / ".env").write_text("secret")
    (folder / "b.png").write_bytes(b"\x89PNG\xff")
    (folder / "link").symlink_to(folder / ".env")
    read = ag("research", "read", "notes")
    assert (read.out, "b.png" in read.err) == ("source#1 sub/a.txt\n  claim#1 Frost breaks it\n", True)
