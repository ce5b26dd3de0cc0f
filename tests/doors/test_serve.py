"""The server: many clients, bad ones among them, signals, and a store that changes under it."""

import contextlib
import fcntl
import os
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.cli import TIMEOUT_S, created, event, until
from support.rpc import Server, request
from support.scale import sized
from support.stores import sealed_run

TCP = ("--no-token", "--transport", "tcp", "--port", "0")


def test_32_clients_write_many_events_with_none_lost_or_doubled(ag, run):
    server, each = Server(ag, *TCP), sized(625, 3125)

    def write(writer):
        client, seqs = server.client(), {}
        for n in range(125):
            seqs[writer, n] = client("emit", run=run, type="x.a", payload={"w": writer, "n": n})["seq"]
        for start in range(125, each, 100):
            batch = [event("x.a", {"w": writer, "n": n}) for n in range(start, start + 100)]
            first = client("emit_batch", run=run, events=batch)["first_seq"]
            seqs |= {(writer, start + n): first + n for n in range(100)}
        return seqs

    with ThreadPoolExecutor(32) as pool:
        acknowledged = {key: seq for seqs in pool.map(write, range(32)) for key, seq in seqs.items()}
    stored = ag.events("--since", 1)
    assert len(stored) == len(acknowledged) == 32 * each
    assert {(e["payload"]["w"], e["payload"]["n"]): e["seq"] for e in stored} == acknowledged


def test_no_acknowledged_event_is_missing_after_a_kill_and_the_next_server_starts(ag, run):
    server, acknowledged = Server(ag), {}

    def write(writer):
        client = server.client()
        with contextlib.suppress(OSError):
            while answer := client.ask("emit", run=run, type="x.a", payload={"w": writer}):
                acknowledged[answer["result"]["seq"]] = writer

    with ThreadPoolExecutor(8) as pool:
        writing = pool.map(write, range(8))
        until(lambda: len(acknowledged) > 500)
        server.process.kill()
        list(writing)
    server.process.wait()
    assert acknowledged.items() <= {(e["seq"], e["payload"].get("w")) for e in ag.events()}
    assert Server(ag, "--socket", server.address).process.poll() is None
    assert server.client()("verify", run=run) == {"ok": True}


def test_a_parked_wait_a_long_react_and_stalled_clients_hold_up_nobody_and_sigterm_lets_them_finish(ag, run):
    ag.batch(created("a"), *[event("x.big", {"text": "x" * 100_000})] * 20)
    body = "touch started; until [ -e go ]; do sleep 0.02; done"
    ag("behavior-add", "--name", "slow", "--on", "object.created", "--", "sh", "-c", body)
    server = Server(ag)
    waiter, reactor, dribbler, deaf, idle = (server.client() for _ in range(5))
    waiter.send(request("wait", run=run, types=["x.never"]))
    reactor.send(request("react", run=run))
    dribbler.send('{"jsonrpc":')
    deaf.send(request("events", run=run))
    until((ag.cwd / "started").exists)
    assert server.client()("emit", run=run, type="x.a", payload={})["seq"]
    assert int((ag.store / "ag-serve.pid").read_text()) == server.process.pid
    assert os.stat(server.address).st_mode & 0o777 == 0o600
    server.process.terminate()
    assert waiter.receive()["result"] == {"events": []}
    assert idle.receive() is None
    (ag.cwd / "go").touch()
    assert reactor.receive()["result"]["fired"] == 1
    assert len(deaf.receive()["result"]["events"]) > 20
    assert server.process.wait(TIMEOUT_S) == 0
    assert not os.path.exists(server.address)
    assert not (ag.store / "ag-serve.pid").exists()


def test_a_client_that_half_closes_gets_its_answers(ag, run):
    client = (server := Server(ag)).client()
    client.send(request("wait", run=run, since_seq=1) + request("ping", 2).strip())
    client.socket.shutdown(socket.SHUT_WR)
    server.client()("emit", run=run, type="x.a", payload={})
    assert client.receive()["result"]["events"][0]["seq"] == 2
    assert client.receive()["id"] == 2


def test_a_dribbled_frame_ends_at_the_deadline_and_an_endless_one_is_refused_at_the_limit(ag):
    server = Server(ag, AG_REQ_DEADLINE_S="0.5", AG_MAX_FRAME="1000")
    dribbler, flooder = server.client(), server.client()
    flooder.send(b"x" * 2000)
    assert flooder.receive()["error"]["code"] == -32600

    def is_cut_off():
        try:
            dribbler.send(" ")
        except OSError:
            return True

    until(is_cut_off)
    assert server.client()("ping")["ok"]


def test_a_client_past_the_limit_is_told_so_and_an_abandoned_wait_frees_its_place(ag, run):
    server = Server(ag, AG_MAX_CHILDREN="1")
    first = server.client()
    first.send(request("wait", run=run, since_seq=9, timeout_ms=30000))
    assert server.client().receive()["error"]["code"] == -32000
    first.close()
    assert server.client()("ping")["ok"]


def test_a_web_page_cannot_post_a_request(ag):
    client = Server(ag, *TCP).client()
    client.send("POST / HTTP/1.1\r\nHost: localhost\r\n\r\n" + request("run_start"))
    assert client.receive()["error"]["code"] == -32700
    assert client.receive() is None
    assert ag("runs").lines == []


def test_the_server_notices_what_other_processes_do_to_the_store(ag, store):
    run = ag.start()
    client = (server := Server(ag, AG_ACCESS_LOG_MAX="1")).client()
    client("emit", run=run, type="object.created", payload={"kind": "a", "data": "private"})
    assert client("graph", run=run)["items"]
    ag("run-end", "--run", run)
    ag("backup", "kept")
    other = sealed_run(ag)
    assert ag.sql("ag-catalog.db", "SELECT state FROM segments WHERE seg_id = 1") == [("sealed",)]
    assert len(client("events", run=run)["events"]) == 3
    fresh = client("run_start")["run"]
    assert ag.sql("ag-catalog.db", "SELECT seg_id > 1 FROM runs WHERE run_id = ?", fresh) == [(1,)]
    ag("segment-rewrite", run)
    assert client.ask("graph", run=run)["error"]["code"] == -32001
    assert client("events", run=other, limit=1)["events"]
    assert not [path for path in ag.store.iterdir() if b"private" in path.read_bytes()]
    ag("maintain", env={"AG_ACCESS_LOG_MAX": "1"})
    ag("restore", "kept", "--force")
    assert [item["run"] for item in client("runs")["runs"]] == [run]
    assert len((ag.store / "ag-access.log").read_text().splitlines()) == 1
    assert server.process.poll() is None


@pytest.mark.parametrize(
    ("args", "status", "words"),
    [
        (["--port", "4900"], 2, "--port"),
        (["--transport", "tcp", "--socket", "s"], 2, "--socket"),
        (["--transport", "tcp"], 6, "needs a token"),
        (["--transport", "tcp", "--no-token", "--token-file", "notes"], 2, "either"),
        (["--socket", "s" * 101], 2, "too long"),
        (["--socket", "notes"], 2, "not a socket"),
        (["--transport", "tcp", "--bind", "0.0.0.0"], 6, "non-loopback"),
        (["--transport", "tcp", "--bind", "0.0.0.0", "--allow-remote"], 6, "token"),
    ],
)
def test_what_it_refuses_to_listen_on(ag, args, status, words):
    (ag.cwd / "notes").write_text("mine")
    assert words in ag("serve", *args, status=status).message
    assert (ag.cwd / "notes").read_text() == "mine"
    assert not (ag.store / "ag-serve.pid").exists()


def test_one_server_for_a_store_and_one_for_a_port(ag):
    server = Server(ag, *TCP)
    assert "another server is running" in ag("serve", *TCP, status=4).message
    assert "in use" in ag("serve", "--dir", "other", *TCP[:-1], server.address[1], status=4).message
    assert int((ag.store / "ag-serve.pid").read_text()) == server.process.pid


def test_clients_whose_emits_share_commits_each_get_their_own_answers_in_order(ag, run):
    ended, ruled = ag.start(), ag.start()
    ag("run-end", "--run", ended)
    ag("budget", "--run", ruled, "--events", 30)
    server, plain = Server(ag), {"type": "x.a", "payload": {}}

    def converse(_):
        own, client = ag.start(), server.client()
        odd = [
            ("emit", {"run": own, "type": "object.removed", "payload": {"id": "a#9"}}),
            ("emit", {"run": own, "type": "x.a", "payload": {}, "caused_by": 9999}),
            ("emit", {"run": own, "type": "X", "payload": {}}),
            ("emit", {"run": ended} | plain),
            ("events", {"run": own, "type": "object.removed"}),
        ]
        asked = [pair for one in odd for pair in [("emit", {"run": own} | plain)] * 20 + [one]]
        client.send("".join(request(method, n, **params) for n, (method, params) in enumerate(asked)))
        answers = [client.receive() for _ in asked]
        assert [answer["id"] for answer in answers] == list(range(len(asked)))
        warned, late, invalid, over, read = answers[20::21]
        assert "does not exist" in warned["result"]["warnings"][0]
        assert all("error" in answer for answer in (late, invalid, over))
        assert [found["seq"] for found in read["result"]["events"]] == [22]
        del answers[20::21]
        assert [answer["result"] for answer in answers] == [
            {"run": own, "seq": seq, "hash": None, "req_hash": None} for seq in range(2, 103) if seq != 22
        ]
        return sum("result" in client.ask("emit", run=name, **plain) for name in [own] * 5 + [ruled] * 20) - 5

    with ThreadPoolExecutor(6) as pool:
        allowed = sum(pool.map(converse, range(6)))
    assert 20 < allowed <= 30


def test_a_busy_client_is_not_held_up_by_one_that_reads_no_answers_nor_by_a_locked_segment(ag, run):
    server = Server(ag, AG_BUSY_TIMEOUT_S="60")
    deaf, stuck, other = (server.client() for _ in range(3))
    deaf.send("".join(request("emit", "i" * 100_000, run=run, type="x.a", payload={}) for _ in range(4)))
    for client in [stuck, other] * 10:
        client("emit", run=run, type="x.a", payload={})
    with open(ag.store / "ag-1.lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        stuck.send(request("emit", run=run, type="x.late", payload={}))
        assert other("ping")["ok"]
    assert stuck.receive()["result"]["seq"]
    assert [len(deaf.receive()["id"]) for _ in range(4)] == [100_000] * 4
    assert len(ag.events("--type", "x.late")) == 1
