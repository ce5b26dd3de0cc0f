"""The narrative pack, with a scripted model. Times are in minutes."""

import json

import pytest
from support.cli import ROOT
from support.models import ModelServer

from activegraph_cli import Store, UnauthorizedError

PACK = ROOT / "activegraph_cli" / "packs" / "narrative"


def theme(label="Learning", salience=0.9, tags=("work",), **weights):
    return {"label": label, "salience": salience, "tags": tags, "weights": weights}


def episode(description, tags=("Work",), reflections=(1,), valence=0.5):
    return {"description": description, "valence": valence, "tags": tags, "reflections": reflections}


class Agent:
    def __init__(self, ag, store, model):
        self.ag, self.store, self.model, self.now = ag, store, model, 0
        self.run = ag.env["AG_RUN"] = store.run_start()["run"]

    def load(self, pack="narrative", **settings):
        self.store.command("pack-load", run=self.run, pack=pack, settings=[f"{k}={v}" for k, v in settings.items()])

    def guard(self, kind, require):
        (folder := self.ag.cwd / "guard").mkdir()
        policy = f'policies = [{{ kind = "{kind}", actions = ["create"], require = "{require}" }}]'
        (folder / "pack.toml").write_text(f'pack = {{ name = "guard", version = "1.0.0" }}\n{policy}')
        self.load(str(folder))

    def create(self, kind, **data):
        return self.store.emit(self.run, "object.created", {"kind": kind, "data": data})

    def update(self, id, **patch):
        self.store.emit(self.run, "object.updated", {"id": id, "patch": patch})

    def reflect(self, *texts):
        for text in texts:
            self.create("reflection", text=text, at=60 * self.now)

    def tick(self, *answers, after=0, **options):
        self.now += after
        self.model.queue(*(answer if isinstance(answer, str) else json.dumps(answer) for answer in answers))
        self.store.emit(self.run, "x.narrative.tick", {"at": 60 * self.now})
        return self.store.react(self.run, **options)

    def synthesise(self, *themes):
        self.reflect(f"thought at {self.now}")
        return self.tick({"episodes": [episode(f"event at {self.now}")], "themes": themes}, after=120)

    def all(self, kind, field=None):
        return [node["data"][field] if field else node["data"] for node in self.store.graph(self.run, kind=kind)]

    def graph(self):
        return self.store.graph(self.run), self.store.graph(self.run, edges=True)

    def pending(self):
        return [patch["patch"] for patch in self.store.command("pending", run=self.run)]

    def approve(self, patch):
        self.store.command("approve", run=self.run, patch=patch, by="operator")


@pytest.fixture
def agent(ag):
    with ModelServer() as model:
        ag.env |= model.openai_env | {"AG_MODEL": "gpt-scripted"}
        with Store(ag.store, env=ag.env) as store:
            yield Agent(ag, store, model)


def test_modulation_is_clamped_after_the_sum(agent):
    agent.load()
    agent.create("drive", axis="autonomy", base=0.9)
    agent.synthesise(
        theme("a", 1, curiosity=1, competence=1, affiliation=-1, autonomy=1),
        theme("b", 1, curiosity=1, competence=0.5, affiliation=-1),
        theme("c", 1, curiosity=-1),
        theme("d", 0.5, curiosity=-0.4),
    )
    drives = {drive["axis"]: (drive["modulation"], drive["intensity"]) for drive in agent.all("drive")}
    # Clamping along the way would leave curiosity at -0.2.
    assert drives == {"curiosity": (0.8, 0.5), "competence": (1, 0.55), "affiliation": (-1, 0.05), "autonomy": (1, 1)}
    assert agent.all("drive_goal", "axes") == [["autonomy"], ["curiosity", "competence", "autonomy"], ["competence"]]
    before = agent.graph()
    agent.tick(after=500)
    assert agent.graph() == before
    assert len(agent.model.requests) == 1


def test_a_capped_batch_moves_the_watermark_only_to_its_last_and_loses_none(agent):
    agent.load()
    agent.reflect(*(f"note{n}." for n in range(1, 23)))
    agent.tick({"episodes": [episode("First")], "themes": [theme()]}, after=500)
    assert agent.all("story", "watermark") == [{"reflection": "reflection#20", "at": 0}]
    agent.create("reflection", text="note23.", at=0)
    agent.create("reflection", text="note24.", at=60 * 501)
    agent.tick({"episodes": [episode("Second")], "themes": [theme()]})
    assert agent.all("story", "watermark") == [{"reflection": "reflection#23", "at": 0}]
    used = [[n for n in range(1, 25) if f"note{n}." in request.prompt] for request in agent.model.requests]
    assert used == [[*range(1, 21)], [21, 22, 23]]


def test_synthesis_waits_for_time_or_for_enough_that_is_new(agent):
    agent.load()
    agent.reflect("first")
    agent.tick({"episodes": [episode("the same old words")], "themes": [theme()]})
    agent.reflect(*["The same old words"] * 5)
    agent.tick(after=119)
    assert len(agent.model.requests) == 1
    agent.reflect("something quite different")
    agent.tick({"themes": [theme()]})
    agent.reflect(*["all new"] * 4)
    agent.tick(after=119)
    assert len(agent.model.requests) == 2
    agent.tick({"themes": [theme()]}, after=1)
    assert agent.all("story", "syntheses") == [3]


def test_an_answer_that_is_unparseable_or_leaves_no_themes_writes_nothing(agent):
    agent.load()
    agent.synthesise(theme(curiosity=0.2))
    agent.reflect("again")
    before = agent.graph()
    for answer in (
        'Sure! {"episodes":[{"description":"Cut off"}],"themes":[{"label":',
        {"episodes": [episode("New")], "themes": []},
        {"episodes": [episode("New")], "themes": [theme(salience=0.09), theme("Made up", tags=["other"])]},
    ):
        assert agent.tick(answer, after=120)["failed"] == 1
        assert agent.graph() == before
    assert len([*agent.store.events(agent.run, type="x.narrative.goals_due")]) == 4
    agent.tick({"episodes": [episode("New")], "themes": [theme()]})
    assert agent.all("episode", "reflections") == [["reflection#1"], ["reflection#2"]]


def test_a_sloppy_answer_is_mended(agent):
    agent.load()
    agent.reflect("one", "two")
    episodes = [episode(" A\n day ", "Work, play", ["#2", 9], "-7"), episode("..."), 3, episode("B", None, None, "bad")]
    themes = [theme("T", "1.5", Curiosity=2, competence=float("nan"), hunger=1), theme("t", 0.2), {"label": None}]
    agent.tick(f'A draft: {{"themes":[]}}\n```json\n{json.dumps({"episodes": episodes, "themes": themes})}\n```\nDone.')
    assert [(e["description"], e["valence"], e["tags"], e["reflections"]) for e in agent.all("episode")] == [
        ("A day", -1, ["work", "play"], ["reflection#2"]),
        ("B", 0, [], ["reflection#1", "reflection#2"]),
    ]
    assert agent.all("theme") == [theme("T", 1, ["work"], curiosity=1) | {"start": 0}]


def test_episodes_accumulate_and_themes_are_derived_afresh_within_their_caps(agent):
    agent.load(max_episodes=2, max_themes=2)
    agent.synthesise(theme("Gone"), theme("Stays"))
    agent.reflect("more")
    episodes = [episode("Event at 0"), episode("b"), episode("c", ["play"])]
    agent.tick({"episodes": episodes, "themes": [theme("Weak", 0.2), theme("stays", 0.5), theme("New", 0.7)]}, after=1)
    assert "event at 0" in agent.model.requests[1].prompt
    assert agent.all("episode", "description") == ["b", "c"]
    assert [(item["label"], item["start"] / 60) for item in agent.all("theme")] == [("New", 121), ("stays", 120)]
    assert [edge["dst"] for edge in agent.store.graph(agent.run, edges=True, kind="supported_by")] == ["episode#2"] * 2


def test_ticks_that_wait_together_synthesise_once(agent):
    agent.load()
    agent.reflect("one")
    agent.store.emit(agent.run, "x.narrative.tick", {"at": 0})
    agent.tick({"episodes": [episode("One")], "themes": [theme(curiosity=1)]}, jobs=2)
    assert [len(agent.all(kind)) for kind in ("story", "drive", "drive_goal")] == [1, 4, 1]
    assert len(agent.model.requests) == 1


def test_goals_cool_down_and_are_abandoned(agent):
    agent.load()
    agent.create("drive", axis="curiosity", base=0.4)
    agent.tick()
    agent.update("drive#1", base=0.1)
    agent.update("drive#2", base=0.9)
    agent.tick(after=59)
    assert agent.all("drive_goal", "axes") == [["curiosity"]]
    agent.tick(after=119)
    assert agent.all("drive_goal", "status") == ["open", "open"]
    agent.update("drive_goal#2", failures=5)
    agent.tick(after=60)
    assert agent.all("drive_goal", "reason") == ["its drive stayed low", "it failed too often"]


def test_a_goal_rises_and_falls_by_the_rule_alone(agent):
    agent.load()
    agent.synthesise(theme(curiosity=0.6))
    with pytest.raises(UnauthorizedError, match="last 2 syntheses"):
        agent.create("primary_goal", goal="drive_goal#1", theme="Learning")
    agent.synthesise(theme("Lesser", 0.95, curiosity=0.31), theme(curiosity=0.6), theme("Craft", 1, competence=1))
    assert [(rise["goal"], rise["theme"]) for rise in agent.all("primary_goal")] == [("drive_goal#1", "Learning")]
    agent.synthesise(theme(curiosity=0.6), theme("Craft", 1, competence=1))
    assert agent.all("primary_goal", "goal") == ["drive_goal#2"]
    agent.synthesise(theme("Craft", 0.6, competence=1))
    assert agent.all("primary_goal", "goal") == ["drive_goal#2"]
    agent.synthesise(theme("Craft", 1, competence=0.3))
    assert agent.all("primary_goal") == []


def test_a_rise_waits_for_approval_while_ticks_go_on(agent):
    agent.load()
    agent.guard("primary_goal", "approval")
    agent.synthesise(theme(curiosity=0.6))
    assert agent.synthesise(theme(curiosity=0.6))["held"]
    agent.store.command("reject", run=agent.run, patch="p1", reason="not now")
    for expected in ([], ["p2"]):
        agent.synthesise(theme(curiosity=0.6))
        assert agent.pending() == expected
    agent.load(streak=1)
    agent.synthesise(theme(curiosity=0.8))
    assert (agent.pending(), agent.all("primary_goal"), agent.all("drive", "intensity")[0]) == (["p2"], [], 0.48)
    agent.update("drive_goal#1", status="done")
    with pytest.raises(UnauthorizedError, match="not an open goal"):
        agent.approve("p2")
    agent.update("drive_goal#1", status="open")
    agent.approve("p2")
    explained = agent.store.explain(agent.run, "primary_goal#1")
    assert explained["history"][0]["approval"]["by"] == "operator"
    assert explained["object"]["data"]["because"]["reflections"][0] == {"id": "reflection#1", "text": "thought at 0"}


def test_the_story_survives_a_restart_and_explain_leads_to_its_reflections(agent, ag):
    agent.load()
    agent.reflect("Lunch was fine.")
    assert ag("narrative", "reflect", "--at", "1970-01-01T01:01+01:00", "-", stdin="Odd logs.\n").json["at"] == 60
    episodes = [episode("I ate.", ["food"], [1], 0.3), episode("I saw odd logs.", ["work"], [2], -0.4)]
    themes = [theme("Faint", 0.29, ["food"]), theme("Fed", 0.3, ["food"]), theme("Puzzles", curiosity=0.6)]
    agent.model.queue(json.dumps({"episodes": episodes, "themes": themes}))
    assert [*ag("narrative", "tick", "--at", "60").json["goals"]] == ["drive_goal#1"]
    agent.store.close()
    assert ag("narrative", "show").out.strip().split("\n\n") == [
        "My dominant theme:\n- Puzzles",
        "My other themes:\n- Fed",
        "What has shaped me:\n- I saw odd logs. (bad)",
        "Goals that I am considering:\n- Explore what I do not understand: Puzzles",
    ]
    agent.now = 1
    agent.synthesise(theme("Another"))
    assert "I saw odd logs." in agent.model.requests[1].prompt
    assert "Lunch" not in agent.model.requests[1].prompt

    explained = agent.store.explain(agent.run, "drive_goal#1")
    because = explained["object"]["data"]["because"]
    assert because["reflections"] == [{"id": "reflection#2", "text": "Odd logs."}]
    assert because["episodes"] == [
        {"id": "episode#2", "description": "I saw odd logs.", "reflections": ["reflection#2"]}
    ]
    assert because["theme"]["label"] == "Puzzles"
    assert explained["chain"][0]["seq"] == agent.store.graph(agent.run, id="reflection#2")[0]["caused_seq"]


def test_the_commands_report_mistakes_and_outcomes(agent, ag):
    agent.load()
    ag("narrative", "drive", "autonomy", "0.5")
    agent.reflect("one")
    agent.model.queue("I would rather not.")
    assert "no JSON object" in ag("narrative", "tick", status=1).error["message"]
    assert ag("narrative", "outcome", "1", "failed").json == {"id": "drive_goal#1", "failures": 1}
    ag("narrative", "outcome", "2", "done", status=3)


def test_the_recording_is_labelled_and_only_the_synthesiser_calls_the_model():
    lines = [json.loads(line) for line in (PACK / "recordings" / "demo.jsonl").read_text().splitlines()]
    assert "scripted" in lines[0]["goal"]
    calls = {(line["actor"], line["payload"]["model"]) for line in lines if line.get("type") == "llm.requested"}
    assert calls == {("narrative.synthesise", "scripted")}
