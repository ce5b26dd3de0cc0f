"""Any mix of writes, forks and lost projections agrees with a plain in-memory model."""

import json
import shutil
import tempfile
from pathlib import Path

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule
from support.cli import event, ndjson
from support.inprocess import call
from support.model import fold
from support.scale import sized

KEYS = st.sampled_from("xyz")
# The long string makes later versions patches, and its payload a blob.
VALUES = st.recursive(
    st.sampled_from([None, 1, 2, "é", "long " * 200, [1, None]]),
    lambda inner: st.dictionaries(KEYS, inner),
    max_leaves=4,
)
IDS = st.sampled_from(["a#1", "a#1", "a#2", "a#2", "a#3", "b#1"])
EDGE = {"src": IDS, "kind": st.sampled_from("rrs"), "dst": IDS}
PAYLOADS = [
    ("object.created", {"kind": st.sampled_from("aab"), "data": VALUES}),
    ("object.created", {"kind": st.just("a"), "id": st.sampled_from(["a#2", "a#7", "a#x"]), "data": VALUES}),
    ("object.updated", {"id": IDS, "patch": st.dictionaries(KEYS, VALUES)}),
    ("object.replaced", {"id": IDS, "data": VALUES}),
    ("object.removed", {"id": IDS}),
    ("relation.created", EDGE | {"data": VALUES}),
    ("relation.removed", EDGE),
    ("x.note", {}),
]
EVENTS = st.one_of([st.tuples(st.just(type), st.fixed_dictionaries(fields)) for type, fields in PAYLOADS])
PICK = st.integers(0, 1000)
PATTERN = ["(p:a)-[:r]->(q)", "--absent", "q-[:s]->", "--where", "p.data ->> 'x' IS NOT 1"]


def matches(events):
    nodes, edges = fold(events)
    data = {node["id"]: node["data"] for node in nodes}
    return {
        f"{p}|{q}"
        for p, kind, q in ((edge["src"], edge["kind"], edge["dst"]) for edge in edges)
        if kind == "r" and p[0] == "a" and p in data and q in data
        if not (isinstance(data[p], dict) and data[p].get("x") == 1)
        if not any(edge["src"] == q and edge["kind"] == "s" for edge in edges)
    }


class Store(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp())
        self.logs = {}

    def teardown(self):
        shutil.rmtree(self.folder)

    def ag(self, *args, **options):
        return call(self.folder, *args, AG_ALLOW_EXPLICIT_ID="1", AG_CHAIN="1", **options)

    def pick(self, n):
        run = list(self.logs)[~(n % len(self.logs))]
        return run, self.logs[run]

    def record(self, log, type, payload):
        """Returns how many of the objects that the event names do not exist."""
        alive = {node["id"] for node in fold(log)[0]}
        ever = {earlier["id"] for kind, earlier in log if kind == "object.created"}
        if type == "object.created" and "id" not in payload:
            numbers = [int(name[2:]) for name in ever if name[0] == payload["kind"] and name[2:].isdigit()]
            payload = payload | {"id": f"{payload['kind']}#{max(numbers, default=0) + 1}"}
        log.append((type, payload))
        named = [payload[field] for field in ("id", "src", "dst") if field in payload and type != "object.created"]
        return sum(name not in (ever if type == "object.replaced" else alive) for name in named)

    @initialize(events=st.lists(EVENTS, min_size=1, max_size=8))
    def begin(self, events):
        self.ag("behavior-add", "--name", "b", "--on", "object.created", "--match", *PATTERN, "--", "true")
        self.start()
        self.batch(0, [("object.created", {"kind": "a"})] * 2 + events)

    @rule()
    def start(self):
        self.logs[self.ag("run-start").json["run"]] = [("run.started", {"goal": ""})]

    @rule(n=PICK, item=EVENTS)
    def emit(self, n, item):
        run, log = self.pick(n)
        missing = self.record(log, *item)
        done = self.ag("emit", "--run", run, "--type", item[0], "--payload", json.dumps(item[1]))
        assert (done.json["seq"], len(done.warnings)) == (len(log), missing)

    @rule(n=PICK, items=st.lists(EVENTS, min_size=1, max_size=10))
    def batch(self, n, items):
        run, log = self.pick(n)
        missing = sum(self.record(log, *item) for item in items)
        done = self.ag("emit-batch", "--run", run, stdin=ndjson(event(*item) for item in items))
        assert (done.json["last_seq"], len(done.warnings)) == (len(log), missing)

    @rule(n=PICK, items=st.lists(EVENTS, max_size=3))
    def refused_batch(self, n, items):
        lines = [*(event(*item) for item in items), event("x.late", caused_by=10**6)]
        self.ag("emit-batch", "--run", self.pick(n)[0], stdin=ndjson(lines), status=2)

    @rule(n=PICK, back=PICK)
    def fork(self, n, back):
        run, log = self.pick(n)
        seq = len(log) - back % (len(log) + 1)
        self.logs[self.ag("fork", run, seq).json["run"]] = log[:seq]

    @rule()
    def delete_projection(self):
        (self.folder / "ag-proj.db").unlink(missing_ok=True)

    @rule(n=PICK)
    def rebuild(self, n):
        run, log = self.pick(n)
        nodes, edges = fold(log)
        assert self.ag("project", "--run", run).json == {"run": run, "nodes": len(nodes), "edges": len(edges)}

    @rule(n=PICK, back=PICK, end=IDS)
    def read(self, n, back, end):
        run, log = self.pick(n)
        log = log[: len(log) - back % (len(log) + 1)]
        nodes, edges = fold(log)
        at = ("--run", run, "--at", len(log))
        assert self.ag("graph", *at).lines == nodes
        assert self.ag("graph", "--edges", *at).lines == edges
        assert self.ag("graph", "--to", end, *at).lines == [edge for edge in edges if edge["dst"] == end]
        assert [(e["type"], e["payload"]) for e in self.ag("events", "--run", run, "--until", len(log)).lines] == log
        found = {match["key"]: match["seq"] for match in self.ag("query", *PATTERN, *at).lines}
        last_without = {key: max(n for n in range(len(log)) if key not in matches(log[:n])) for key in matches(log)}
        assert found == {key: seq + 1 for key, seq in last_without.items()}

    @rule(n=PICK)
    def react(self, n):
        run, log = self.pick(n)
        due = matches(log) - {payload["fire_key"][2:] for type, payload in log if type == "behavior.completed"}
        self.ag("react", "--run", run, "--strict")
        new = [(e["type"], e["payload"]) for e in self.ag("events", "--run", run, "--since", len(log)).lines]
        assert sorted(payload["fire_key"][2:] for type, payload in new if type == "behavior.started") == sorted(due)
        log += new

    @rule(a=PICK, b=PICK)
    def diff(self, a, b):
        (run_a, log_a), (run_b, log_b) = self.pick(a), self.pick(b)
        found = self.ag("diff", run_a, run_b).json
        graphs = [fold(log) for log in (log_a, log_b)]
        objects = [{node["id"]: node["data"] for node in nodes} for nodes, _ in graphs]
        edges = [{(e["src"], e["kind"], e["dst"]): e.get("data", {}) for e in edges} for _, edges in graphs]
        for part, (old, new) in (("objects", objects), ("relations", edges)):
            named = {
                change: [item.get("id") or (item["src"], item["kind"], item["dst"]) for item in items]
                for change, items in found[part].items()
            }
            changed = sorted(name for name in old.keys() & new.keys() if old[name] != new[name])
            assert named == {"added": sorted(new.keys() - old), "removed": sorted(old.keys() - new), "changed": changed}

    @rule(n=PICK)
    def verify(self, n):
        assert self.ag("verify", "--run", self.pick(n)[0], "--chain").json == {"ok": True}


TestStore = Store.TestCase
TestStore.settings = settings(max_examples=sized(20, 100), stateful_step_count=30)
