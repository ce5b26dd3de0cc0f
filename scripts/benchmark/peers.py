"""The other side of each comparison, and the RPC client. Each is a process of its own: `peers.py NAME ARG...`."""

import json
import sys
import time


def _recorder(path: str):
    """It keeps SQLite's default, synchronous=FULL, as we do."""
    from eventsourcing.sqlite import SQLiteApplicationRecorder, SQLiteDatastore

    recorder = SQLiteApplicationRecorder(SQLiteDatastore(path))
    recorder.create_table()
    return recorder


def _stored(lines):
    from uuid import uuid4

    from eventsourcing.persistence import StoredEvent

    stream = uuid4()
    for version, line in enumerate(lines, 1):
        event = json.loads(line)
        state = json.dumps(event["payload"]).encode()
        yield StoredEvent(originator_id=stream, originator_version=version, topic=event["type"], state=state)


def eventsourcing_batch(path: str) -> None:
    _recorder(path).insert_events(list(_stored(sys.stdin)))


def eventsourcing_singles(path: str, count: str) -> None:
    recorder, started = _recorder(path), time.perf_counter()
    for event in _stored(f'{{"type":"x.tick","payload":{{"i":{n}}}}}' for n in range(int(count))):
        recorder.insert_events([event])
    print(time.perf_counter() - started)


def bare_inserts(folder: str) -> None:
    """The least that fills our tables from batch lines: it checks nothing, and knows the one run and the types.

    It has our cache and statements, and parses with orjson, since with slower ones it would be no lower bound.
    """
    from hashlib import sha3_256

    import orjson

    from activegraph_cli.db.database import Database
    from activegraph_cli.log.blobs import blob_of
    from activegraph_cli.log.model import TYPE_IDS
    from activegraph_cli.log.sqlite.inserts import Inserts
    from activegraph_cli.settings import Settings

    segment, settings, null = Database(f"{folder}/seg-000001.db"), Settings({}), float("nan")
    inserts, blob_min, created, asked = Inserts(segment), settings.blob_min, 0, null
    segment.set("cache_size", -settings.cache_kb)
    segment.run("BEGIN")
    for seq, line in enumerate(sys.stdin.buffer, 2):
        event = orjson.loads(line)
        type, payload = event["type"], event["payload"]
        encoded, ctx = orjson.dumps(payload), orjson.dumps(event["ctx"]).decode() if "ctx" in event else null
        digest = sha3_256(encoded).digest() if type.startswith("llm.") else null
        asked, content = digest if type == "llm.requested" else asked, (text := encoded.decode(), null)
        if blob := blob_of(type, text, blob_min):
            content = (null, sha3_256(encoded).digest() if digest is null else digest)
            inserts.add_blob(content[1], blob)
        place = (payload["kind"], created := created + 1) if type == "object.created" else (null, null)
        head = (1, seq, TYPE_IDS.get(type, 100), 1, event.get("caused_by", null))
        call = (payload.get("model", null), asked if type == "llm.responded" else null)
        inserts.add((*head, *content, ctx, digest, null, null, null, *call, *place, 1))
    inserts.flush()
    segment.run("COMMIT")
    segment.close()


def dbos_steps(path: str, count: str) -> None:
    """It keeps SQLite's defaults, synchronous=FULL among them, and reaches no other host."""
    from dbos import DBOS

    config = {"name": "bench", "system_database_url": f"sqlite:///{path}", "enable_otlp": False, "log_level": "ERROR"}
    DBOS(config=config)

    @DBOS.step()
    def double(n: int) -> dict[str, int]:
        return {"twice": 2 * n}

    @DBOS.workflow()
    def script() -> None:
        started = time.perf_counter()
        for n in range(int(count)):
            assert double(n) == {"twice": 2 * n}
        print(time.perf_counter() - started)

    DBOS.launch()
    script()
    DBOS.destroy()


def start_runs(folder: str, count: str) -> None:
    from activegraph_cli import Store

    store = Store(folder, env={"AG_SYNC": "normal"})
    for _ in range(int(count)):
        store.run_start()


def reference_fill(path: str) -> None:
    from activegraph import Event, Graph, Runtime

    graph, claims = Graph(), {}
    Runtime(graph, behaviors=[], persist_to=path)
    for event in map(json.loads, sys.stdin):
        kind, payload = event["type"], event["payload"]
        if kind == "object.created":
            claims[f"claim#{len(claims) + 1}"] = graph.add_object(payload["kind"], payload["data"]).id
        elif kind == "relation.created":
            graph.add_relation(claims[payload["src"]], claims[payload["dst"]], payload["kind"])
        elif kind == "object.updated":
            graph.patch_object(claims[payload["id"]], payload["patch"])
        else:
            graph.emit(Event(id=graph.ids.event(), type=kind, payload=payload, timestamp=graph.clock.now()))


def reference_load(path: str) -> None:
    from activegraph import Runtime

    assert Runtime.load(path, behaviors=[]).graph.all_objects()


def spawn_loop(count: str, *body: str) -> None:
    import subprocess

    started = time.perf_counter()
    for _ in range(int(count)):
        subprocess.run(body, input=b"{}\n", capture_output=True, check=True)
    print(time.perf_counter() - started)


def rpc_clients(path: str, run: str, clients: str, count: str) -> None:
    """Each connection sends its next emit once it has the answer to its last."""
    import select
    import socket

    head = b'{"jsonrpc":"2.0","id":1,"method":"ag.emit","params":{"run":"%b","type":"x.tick"' % run.encode()
    sockets, poller = {}, select.poll()
    unsent = unanswered = int(count)
    started = time.perf_counter()
    for _ in range(int(clients)):
        client = socket.socket(socket.AF_UNIX)
        client.connect(path)
        client.sendall(head + b',"payload":{"i":%d}}}\n' % (unsent := unsent - 1))
        sockets[client.fileno()] = client
        poller.register(client, select.POLLIN)
    while unanswered:
        for descriptor, _ in poller.poll():
            assert json.loads(sockets[descriptor].recv(4096))["result"]["seq"]
            unanswered -= 1
            if unsent:
                sockets[descriptor].sendall(head + b',"payload":{"i":%d}}}\n' % (unsent := unsent - 1))
    print(time.perf_counter() - started)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
