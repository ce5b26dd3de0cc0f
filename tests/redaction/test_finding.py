"""What counts as a secret, and what does not."""

import base64
import json
import sysconfig
from pathlib import Path
from urllib.parse import quote, quote_plus

import pytest

from activegraph_cli.redaction import in_bytes, in_json, in_stream, in_text, names_among
from activegraph_cli.redaction.markers import Restorer, lost_in
from activegraph_cli.settings import Settings

RANDOM = "Zq8madeupT4x9LmP2vB7cN1kR5wY3hJ6dF0s"
BASIC = base64.b64encode(b"me:horse").decode()
PEM = f"-----BEGIN RSA PRIVATE KEY-----\n{RANDOM}\n{RANDOM[::-1]}\nAb==\n-----END RSA PRIVATE KEY-----"
SHAPED = [
    *((f"key {prefix}{RANDOM}.", RANDOM) for prefix in ("ghp_", "sk-", "sk-ant-api03-", "glpat-", "xoxb-", "hf_")),
    (f"\x1b[1;31mghp_{RANDOM}", RANDOM),
    (f"?next=a%3Dghp_{RANDOM}", RANDOM),
    ("id AKIA" + "MADEUP0123456789", "MADEUP"),
    (f"eyJhbGciOiJub25lIn0.eyJzdWIiOiIxIn0.{RANDOM}", RANDOM),
    ("redis://:horse@cache:6379", "horse"),
    ("see https://me:ho@rse@example.com/a@b", "rse"),
    ("jdbc:mysql://db/shop?user=me&password=horse", "horse"),
    (f"> Authorization: Basic {BASIC}\r\n", BASIC),
    ("{'authorization': 'Bearer horse-battery-staple'}", "horse"),
    (f'-H "Proxy-Authorization: token {RANDOM}"', RANDOM),
    (f"x-api-key: {RANDOM}", RANDOM),
    (f"https://hooks.slack.com/services/T01/B02/{RANDOM}", RANDOM),
    ('export DB_PASSWORD="correct-horse-battery"\nPORT=5432', "horse"),
    (PEM, RANDOM[::-1]),
    (PEM[:70], RANDOM),
]


@pytest.mark.parametrize(("text", "secret"), SHAPED)
def test_a_shape_is_found_in_text_and_at_any_depth_of_json(text, secret):
    redacted = in_text(text, {})
    assert secret not in redacted
    assert in_text(redacted, {}) == redacted
    assert json.loads(in_json(json.dumps({"a": text}), {})) == {"a": redacted}
    assert json.loads(json.loads(in_json(json.dumps([json.dumps([text])]), {}))[0]) == [redacted]


def test_a_header_is_known_by_its_key():
    headers = {"Authorization": "Bearer horse-battery-staple", "X-Api-Key": RANDOM, "Accept": RANDOM}
    found = json.loads(in_json(json.dumps(headers), {}))
    assert [name for name in headers if found[name] == headers[name]] == ["Accept"]


@pytest.mark.parametrize(
    "text",
    [
        "the task-runner-configuration-2 of sk-learn-compatible-estimators, hf_hub_download_with_retries",
        'Authorization: Bearer $TOKEN, "Authorization": "Bearer YOUR_ACCESS_TOKEN", Basic authentication',
        "postgres://user:password@db postgres://me:${PW}@db http://host:8080/a@b git@github.com:a/b",
        "API_KEY=settings.api_key CACHE_KEY=0123456789abcdef0 MAX_TOKEN=4096 API_KEY=your-key-goes-here",
        "-----BEGIN PRIVATE KEY----- is how a key starts",
        "123e4567-e89b-12d3-a456-426614174000 da39a3ee5e6b4b0d3255bfef95601890afd80709",
    ],
)
def test_ordinary_text_stays_whole(text):
    assert in_text(text, {}) == text


def test_pythons_own_library_stays_whole():
    texts = {path: path.read_text(errors="replace") for path in Path(sysconfig.get_path("stdlib")).glob("*.py")}
    assert len(texts) > 100
    assert [path for path, text in texts.items() if in_text(text, {}) != text] == []


@pytest.mark.parametrize(
    ("name", "value", "secret"),
    [
        *((name, RANDOM, RANDOM) for name in ("GH_TOKEN", "STRIPE_KEY", "SECRET_KEY_BASE", "NPMTOKEN", "GH_PAT")),
        ("AWS_SECRET_ACCESS_KEY", f"/{RANDOM}/x", f"/{RANDOM}/x"),
        ("MYSQL_PWD", "hunter2pw", "hunter2pw"),
        ("https_proxy", "http://me:horse%20battery%21@proxy", "horse battery!"),
        ("ANTHROPIC_CUSTOM_HEADERS", f"X-Team: blue\nHelicone-Auth: Bearer {RANDOM}", RANDOM),
        ("OTEL_EXPORTER_OTLP_HEADERS", f"a=b,api-key={RANDOM}", RANDOM),
        ("SIGNING_KEY", "the first line\nand the second line", "and the second line"),
        ("AG_GATEWAY", f"http://127.0.0.1:80/{RANDOM}.call", f"http://127.0.0.1:80/{RANDOM}"),
    ],
)
def test_a_variables_secret_is_taken_out_and_put_back(name, value, secret):
    found, environment = set(), {name: value}
    redacted = in_text(f"<{secret}>", Settings(environment).secrets, found)
    assert redacted in (f"<[REDACTED:{name}]>", f"<[REDACTED:{name}.2]>", f"<[REDACTED:{name}.3]>")
    assert Restorer(environment, found).text(redacted) == f"<{secret}>"


def test_other_variables_are_left_alone():
    environment = {
        "AWS_REGION": "ap-southeast-2",
        "PGPASSWORD": "postgres",
        "USE_AUTH": "true",
        "SSH_AUTH_SOCK": "/tmp/ssh-0123456789/agent.1",
        "GOOGLE_APPLICATION_CREDENTIALS": "keys/account-0123.json",
        "SSH_PRIVATE_KEY": "/etc/ssh/id_ed25519",
        "TOKEN_URL": "https://example.com/oauth2/token",
        "NEXT_PAGE_TOKEN": RANDOM,
        "IDEMPOTENCY_KEY": RANDOM,
        "OLDPWD": "/home/somebody/work",
    }
    text = " ".join(environment.values())
    assert in_text(text, Settings(environment).secrets) == text


@pytest.mark.parametrize("spell", [str, json.dumps, quote, quote_plus, lambda text: json.dumps(json.dumps(text))])
def test_a_secret_comes_back_as_it_was_spelled(spell):
    old, new, found = 'a "made/up" tökén\\1', 'an/other "one" é\\2', set()
    stored = in_json(json.dumps([spell(old)]), {old: "A_TOKEN"}, found)
    assert "made" not in stored
    assert json.loads(Restorer({"A_TOKEN": new}, found).json(stored)) == [spell(new)]


@pytest.mark.parametrize(("shift", "size"), [(n, 65536 + n) for n in range(-120, 120, 47)])
def test_how_a_stream_is_cut_makes_no_difference(shift, size):
    secrets, environment, found = {"é-horse-battery": "A_TOKEN"}, {"A_TOKEN": "é-horse-battery"}, set()
    dense = f"é-horse-battery Authorization: Bearer horse-battery-staple \udcff {PEM} ".encode(errors="surrogateescape")
    data = b"." * (shift + 120) + dense * 1500
    stored = b"".join(in_stream((data[n : n + size] for n in range(0, len(data), size)), secrets, found))
    assert stored == in_bytes(data, secrets)
    pieces = (stored[n : n + 1001] for n in range(0, len(stored), 1001))
    served = b"".join(Restorer(environment, names_among(found)).stream(pieces))
    assert served.count("é-horse-battery".encode()) == 1500
    assert lost_in(served.decode(errors="replace"))
    assert in_bytes(served, secrets) == stored
