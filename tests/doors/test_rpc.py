"""The protocol, through `rpc-child`."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.cli import created, event
from support.rpc import request

from activegraph_cli.doors import fields
from activegraph_cli.doors.rpc.frames import RpcRequest, Splitter, requests_in
from activegraph_cli.errors import Error

TOKEN = "0123456789abcdef-token"
PING = request("ping")


def codes(ag, text, **env):
    return [answer.get("error", {}).get("code") for answer in ag("rpc-child", stdin=text, env=env).lines]


def test_payload_text_and_ids_pass_through_unchanged(ag, run):
    payload = '{"z":18446744073709551617,"a":1.50,"e":"\\u00e9\\/é\\\\u0000"}'
    single = request("emit", 0, run=run, type="x.a", payload="P").replace('"id": 0', '"id": 1e3').replace("\n", "\r\n")
    notification = request("emit_batch", 0, run=run, events=[event("x.a", "P")]).replace('"id": 0,', "")
    frames = (single + notification).replace('"P"', payload)
    out = ag("rpc-child", stdin=frames + request("events", 2**70, run=run).strip()).out
    assert out.startswith('{"jsonrpc":"2.0","id":1e3,"result"')
    assert f'"id":{2**70},' in out
    assert out.count(payload) == ag("events").out.count(payload) == 2


@pytest.mark.parametrize(
    ("frame", "code"),
    [
        (b"\xff\xfe", -32700),
        (b"[" * 100_000, -32700),
        (b'{"jsonrpc":"2.0","id":1,"method":"ag.ping","params":{"a":NaN}}', -32700),
        (b'{"jsonrpc":"2.0","id":1,"method":"ag.run_start","params":{"goal":"\\u0000"}}', -32600),
        (b'{"jsonrpc":"2.0","id":true,"method":"ag.ping"}', -32600),
        (b'{"jsonrpc":"2.0","id":1,"method":7}', -32600),
        (b'"' + b"x" * (3 << 20) + b'"', -32600),
        (b"[" + b"1," * 1000 + b"1]", -32600),
        (b'{"jsonrpc":"2.0","id":1,"method":"\\ud800"}', -32601),
        (b'{"jsonrpc":"2.0","id":1,"method":"ag.run_start","params":{"goal":"\\ud800"}}', -32602),
        (b'{"jsonrpc":"2.0","id":1,"method":"ag.run_start","params":{"goal":7}}', -32602),
        (b'{"jsonrpc":"2.0","id":1,"method":"ag.ping","params":null}', -32602),
    ],
    ids=lambda value: str(value)[:60],
)
def test_a_bad_frame_gets_its_code_and_the_next_is_answered(ag, frame, code):
    assert codes(ag, frame + b"\n" + PING.encode()) == [code, None]


def test_no_method_takes_sql_an_argv_or_a_path(ag, run):
    for door in ("rpc", "mcp"):
        for command in fields.offered(door).values():
            assert not [p for p in command.params_at(door) if p.is_rest or p.kind == "path" or p.metavar == "SQL"]
    (ag.cwd / "secret").write_text("{}")
    frames = request("query", run=run, pattern="(a)", where="1") + request(
        "emit", run=run, type="x.a", payload="@secret"
    )
    where, path = ag("rpc-child", stdin=frames).lines
    assert "'where'" in where["error"]["message"]
    assert path["error"]["code"] == -32602


def test_new_commands_are_methods_and_the_servers_run_is_no_default(ag, run):
    ag.batch(created("a"))
    frames = request("runs") + request("query", run=run, pattern="(a)") + request("digest", run=run) + request("events")
    runs, found, digest, no_run = ag("rpc-child", stdin=frames).lines
    assert runs["result"] == {"runs": ag("runs").lines}
    assert found["result"] == {"items": ag("query", "(a)").lines}
    assert digest["result"] == ag("digest").json
    assert no_run["error"]["message"] == "run is missing"


def test_limits(ag, run):
    ag.batch(*[event("x.a")] * 1200)
    assert len(ag("rpc-child", stdin=request("events", run=run)).json["result"]["events"]) == 1000
    assert codes(ag, request("emit_batch", run=run, events=[event("x.a")] * 1001)) == [-32602]
    too_large = ag("rpc-child", stdin=request("events", run=run), env={"AG_MAX_RESP": "5000"}).json["error"]
    assert "paginate with limit/since_seq" in too_large["message"]
    waits = [request("wait", run=run, since_seq=2000, timeout_ms=ms) for ms in (60000, 60001)]
    assert codes(ag, "".join(waits), AG_REQ_DEADLINE_S="0.5") == [None, -32602]


def test_wrong_tokens_end_the_connection_and_add_up_across_processes(ag):
    env = {"AG_TOKEN": TOKEN, "AG_AUTH_MAX_FAILS": "5", "AG_AUTH_COOLDOWN_S": "0"}
    wrong = request("ping", auth="x" * 22) * 4
    assert codes(ag, wrong, **env) == [-32003] * 3
    messages = [answer["error"]["message"] for answer in ag("rpc-child", stdin=wrong, env=env).lines]
    assert messages == ["unauthorized", "unauthorized (rate limited)"]
    assert codes(ag, request("ping", auth=TOKEN), **env) == [None]
    assert len(codes(ag, wrong, **env, AG_AUTH_WINDOW_S="0")) == 3
    methods = [line.split()[2] for line in (ag.store / "ag-access.log").read_text().splitlines()]
    assert methods[:6] == ["auth_fail"] * 4 + ["auth_lockout", "ag.ping"]


def test_the_token_comes_from_a_private_file_and_never_from_argv(ag):
    path = ag.cwd / "token"
    path.write_text(f"\ufeff{TOKEN}\r\n")
    path.chmod(0o644)
    assert "0600" in ag("rpc-child", "--token-file", path, status=2).message
    path.chmod(0o600)
    assert "result" in ag("rpc-child", "--token-file", path, stdin=request("ping", auth=TOKEN)).json
    assert TOKEN not in ag("serve", f"--token={TOKEN}", status=2).err
    assert "16 characters" in ag("rpc-child", env={"AG_TOKEN": "short"}, status=2).message


def test_the_access_log_has_eight_printable_fields_and_no_secret(ag, run):
    hostile = "a b\n\x1b[2J\u202e" + TOKEN
    frames = request(hostile, hostile, auth=TOKEN) + request(
        "emit", auth=TOKEN, run=run, type="x.a", payload={"k": "private"}
    )
    ag("rpc-child", stdin=frames + "{\n", env={"AG_TOKEN": TOKEN})
    text = (ag.store / "ag-access.log").read_text()
    assert [len(line.split(" ")) for line in text.split("\n")[:-1]] == [8, 8, 8]
    assert text.replace("\n", "").isprintable()
    assert TOKEN not in text
    assert "private" not in text


@given(st.lists(st.sampled_from([b"\n", b"\r\n", b" ", b"ab", b"0123456"])), st.randoms())
def test_frames_do_not_depend_on_how_the_bytes_arrive(parts, random):
    data, splitter, found, at = b"".join(parts), Splitter(9), [], 0
    while at < len(data):
        size = random.randint(1, 12)
        found += splitter.feed(data[at : at + size])
        at += size
    found += splitter.feed(b"")
    lines = [line.removesuffix(b"\r") for line in data.split(b"\n")]
    assert found == [line if len(line) <= 9 else None for line in lines if len(line) > 9 or line.strip()]


@given(st.randoms())
def test_a_mangled_frame_is_a_request_or_one_of_our_errors(random):
    whole = f"[{request('emit', run='r', payload={'a': [1.5, 'é', None]}).strip()},{PING.strip()}]".encode()
    for _ in range(20):
        frame = bytearray(whole if random.random() < 0.5 else PING.encode())
        for _ in range(random.randint(1, 3)):
            at = random.randrange(len(frame))
            frame[at : at + random.randint(0, 3)] = random.choice(
                [b"", b'"', b"\\", b"{", b"]", b"\xff", b"\0", b"1", b" "]
            )
        try:
            texts, _ = requests_in(bytes(frame), 10)
        except Error as error:
            code = error.code
        else:
            code = -32600
            for parsed in map(RpcRequest, texts):
                assert parsed.id is None or not isinstance(json.loads(parsed.id), (dict, list))
        assert code in (-32700, -32600)
