"""The beliefs pack's behaviour, run in this process on a real store, since a worker is slow to start."""

import tomllib

from activegraph_cli.packs.beliefs import ranking, steps, tools
from activegraph_cli.packs.beliefs.belief import Belief
from activegraph_cli.packs.beliefs.workspace import Workspace
from support.cli import ROOT

PACK = ROOT / "activegraph_cli" / "packs" / "beliefs"
DEFAULTS = tomllib.loads((PACK / "pack.toml").read_text())["settings"]
START, HOUR, DAY = 1_800_000_000, 3600, 86400


class Mind(dict):
    """A run, and the context that the pack's functions are given for it."""

    def __init__(self, store, **settings):
        self.store, self.run, self.settings = store, store.run_start()["run"], DEFAULTS | settings

    def send(self, *percepts):
        first = len(self.store.graph(self.run, kind="percept")) + 1
        self.store.emit_batch(self.run, map(steps.percept_line, percepts))
        waiting = f"percept#{first}"
        while waiting:
            self["bind"] = {"percept": {"id": waiting}}
            self.store.emit_batch(self.run, lines := list(steps.absorb(self)))
            waiting = lines[-1]["type"] == "x.beliefs.more" and lines[-1]["payload"]["id"]
        return self.data(f"percept#{first + len(percepts) - 1}")["result"]

    def observe(self, *texts, after=0, **fields):
        return self.send(*({"action": "observe", "at": START + after, "text": text, **fields} for text in texts))

    def tick(self, *afters):
        return self.send(*({"action": "tick", "at": START + after} for after in afters))[0]["changed"]

    def data(self, object_id):
        return self.store.graph(self.run, id=object_id)[0]["data"]

    def beliefs(self):
        now, nodes = Workspace(self).now, self.store.graph(self.run, kind="belief")
        return [Belief(node["id"], node["data"]).described(now, self.settings["unused_days"]) for node in nodes]

    def column(self, name):
        return [belief.get(name) for belief in self.beliefs()]

    def edges(self):
        return [(edge["src"], edge["kind"], edge["dst"]) for edge in self.store.graph(self.run, edges=True)]

    def rank(self, query):
        return [item.belief.data["text"] for item in ranking.stack(Workspace(self), "user", None, query, False)]

    def texts(self, *states):
        return [belief["text"] for belief in self.beliefs() if belief["status"] in states]

    def remember(self, text, user="user", session="main"):
        self["input"] = {"text": text, "user": user, "session": session}
        return tools.remember(self)
