"""What release 0.3.0 wrote still works with today's command, and what it offered is still there.

scripts/make-specimens made the files. They stand for what users have on disk: if a test fails, mend the code.
"""

import json
import re
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
from support.agents import ran
from support.cli import ROOT, updated

RELEASE = ROOT / "tests" / "specimens" / "0.3.0"
# The folder in which the specimens were made.
RECORDED_FOLDER = Path("/tmp/active-graph-specimen")
RECORDINGS = ("failed", "loop", "own-ctx", "parallel-chains", "parallel-quick", "parallel-slow", "parallel-xargs")
PACKS = ("beliefs", "chat", "improve", "memory", "narrative", "planner", "react-agent", "recall-memory", "research")


def files_in(archive):
    with tarfile.open(archive) as opened:
        return {member.name: opened.extractfile(member).read() for member in opened if member.isfile()}


def unpack(ag, name):
    """Puts a specimen's store and working files into the test's folder, and returns its run, which is live."""
    for path, content in files_in(RELEASE / f"{name}.tar.xz").items():
        (ag.cwd / path).parent.mkdir(parents=True, exist_ok=True)
        (ag.cwd / path).write_bytes(content)
    return ag("runs", "--status", "live").lines[0]["run"]


def resume(ag, status=0):
    """Resumes the specimen's agent, and returns the names of the commands that really ran."""
    before = len(ran(ag))
    ag("exec", "--key", "specimen", "--", "bash", "agent.sh", status=status)
    return ran(ag)[before:]


def payloads(ag, run, type):
    return [event["payload"] for event in ag.events("--run", run, "--type", type)]


def assert_done_and_passes_check(ag, run, behaviors=()):
    """`check` runs the behaviours again, and no command of a call."""
    assert ag("runs").json["status"] == "done"
    assert ag("verify", "--run", run).json["ok"]
    before = ran(ag)
    ag("export", "--run", run, "-o", "run.jsonl")
    assert ag("check", "run.jsonl", "--", "bash", "agent.sh").json["ok"]
    assert ran(ag) == [*before, *behaviors]


def test_a_killed_run_resumes_and_repeats_no_success(ag):
    run = unpack(ag, "stores/killed")
    assert ran(ag) == ["pick", "weather", "survey", "llm", "noter", "book"]
    recorded = ag.events("--run", run)
    assert (recorded[-1]["type"], recorded[-1]["payload"]["name"]) == ("tool.requested", "book")
    # `weather` fails every time, so the script takes the same path whether that failure is served or run again.
    assert [name for name in resume(ag) if name != "weather"] == ["book", "confirm"]
    assert ag.events("--run", run)[: len(recorded)] == recorded
    assert ag.objects("--run", run) == {"task#1": {"title": "plan a trip", "city": "Oslo"}, "note#1": "from a call"}
    assert ag.edges("--run", run) == [("note#1", "about", "task#1")]
    assert [len(payloads(ag, run, type)) for type in ("x.seen", "object.updated", "relation.created")] == [1, 1, 1]
    assert payloads(ag, run, "finding.recorded") == [{"sign": "WELCOME TO OSLO", "seat": 12}]
    assert_done_and_passes_check(ag, run, behaviors=["noter"])


def test_a_run_whose_script_failed_resumes_at_the_failed_call(ag):
    run = unpack(ag, "stores/failed")
    assert ran(ag) == ["fetch", "upload"]
    assert resume(ag) == ["upload"]
    assert ag.objects("--run", run) == {"page#1": "hello"}
    assert payloads(ag, run, "finding.recorded") == [{"url": "/pages/1"}]
    assert_done_and_passes_check(ag, run)


def test_a_held_run_waits_for_its_approval_and_then_resumes(ag):
    run = unpack(ag, "stores/held")
    assert resume(ag, status=8) == []
    assert ag("pending", "--run", run).json["patch"] == "p1"
    ag("approve", "--run", run, "p1", "--by", "reviewer")
    assert resume(ag) == ["pay"]
    assert ag.objects("--run", run) == {"order#1": {"price": 40}}
    assert payloads(ag, run, "finding.recorded") == [{"receipt": "paid 40"}]
    assert_done_and_passes_check(ag, run)


def test_a_held_tool_loop_goes_on_in_its_own_protocol(ag):
    run = unpack(ag, "stores/loop")
    ag("approve", "--run", run, "p1", "--by", "reviewer")
    resume(ag)
    assert payloads(ag, run, "finding.recorded") == [{"answer": "mended"}]
    assert ran(ag) == ["mend", "probe"]
    assert_done_and_passes_check(ag, run)


def check_arguments(name):
    return "check", RELEASE / "recordings" / f"{name}.jsonl", "--", "bash", RELEASE / "scripts" / f"{name}.sh"


@pytest.mark.parametrize("name", RECORDINGS)
def test_a_scripts_recording_passes_check(ag, name):
    assert ag(*check_arguments(name)).json["ok"]
    assert ran(ag) == []


def test_the_recording_of_a_killed_and_resumed_script_passes_check(ag):
    unpack(ag, "stores/killed")  # for its behaviour
    before = ran(ag)
    assert ag(*check_arguments("killed")).json["ok"]
    assert ran(ag)[len(before) :] == ["noter"]


def test_a_recording_that_holds_its_own_folder_passes_check_in_that_folder(ag):
    RECORDED_FOLDER.mkdir(exist_ok=True)  # nothing is written there, so test runs can share it
    ag.cwd, ag.env["PWD"] = RECORDED_FOLDER, str(RECORDED_FOLDER)
    assert ag(*check_arguments("own-folder")).json["ok"]


@pytest.mark.parametrize("pack", PACKS)
def test_a_packs_recording_passes_check(ag, pack):
    assert ag("check", RELEASE / "packs" / f"{pack}.jsonl").json["ok"]


def test_an_imported_run_gets_the_released_packs_that_it_names(ag):
    ag.env |= {"AG_RUN": ag("import", RELEASE / "packs" / "chat.jsonl").json["run"], "AG_LLM_VIA": "echo Tea."}
    assert {pack["version"] for pack in ag("packs").lines if pack["installed"]} == {"1.0.0"}
    assert ag("chat", "say", "Well?").out == "Tea.\n"


def answer(ag, value):
    ag.env["AG_LLM_VIA"] = 'printf %s "$ANSWER"'
    ag.env["ANSWER"] = value if isinstance(value, str) else json.dumps(value)


def go_on_with_beliefs(ag):
    assert "I now live in Oslo" in ag("beliefs", "rank", "--at", "2026-03-03", "Where do I live?").out
    ag("beliefs", "observe", "--at", "2026-03-04", "I now live in Rome")
    ag("beliefs", "tick", "--at", "2026-03-05")
    assert "Rome" in ag("beliefs", "rank", "--at", "2026-03-05", "--limit", 1, "Where do I live?").out
    assert "The cafe is vegan" in ag("beliefs", "list").out


def go_on_with_chat(ag):
    assert ag("chat", "persona").out == "You are terse.\n"
    assert ag("chat", "say", "--user", "a", "--session", "third", "What do I drink?").out == "Tea.\n"
    assert "I drink tea." in ag("chat", "history", "--user", "a").out
    assert ag("chat", "persona", "You are chatty.", status=8).json["patch"] == "p2"


def go_on_with_improve(ag):
    before = ag("improve", "rounds").lines
    assert len(before) == 3
    assert ag.objects("--kind", "config") == {"config#1": {"limit": 20}}
    for name, first in (("cases.jsonl", 100), ("holdout.jsonl", 200)):
        (ag.cwd / name).write_text(
            "".join(f'{{"id":{first + n},"length":{21 + n},"set":"{name}"}}\n' for n in range(20))
        )
    answer(ag, {"why": "Messages have grown.", "change": [updated("config#1", {"limit": 40})]})
    files = "--cases", "cases.jsonl", "--holdout", "holdout.jsonl"
    ag("improve", "run", "--eval", "sh score.sh", *files, "--class", "dropped=config.limit")
    assert ag("improve", "rounds").lines[:-1] == before
    assert ag.objects("--kind", "config") == {"config#1": {"limit": 40}}


def go_on_with_memory(ag):
    ag.env["AG_LLM_VIA"] = "cat"
    assert "They said: three" in ag("chat", "say", "four").out


def go_on_with_narrative(ag):
    assert "Learning to test first" in ag("narrative", "show").out
    episode = {"description": "I wrote the manual.", "valence": 0.5, "tags": ["docs"], "reflections": [1]}
    theme = {"label": "Writing it down", "salience": 0.9, "tags": ["docs"], "weights": {"competence": 0.5}}
    answer(ag, {"episodes": [episode], "themes": [theme]})
    ag("narrative", "reflect", "--at", "2026-01-05T13:00", "The manual is done.")
    ag("narrative", "tick", "--force", "--at", "2026-01-05T13:05")
    assert "Writing it down" in ag("narrative", "show").out


def go_on_with_planner(ag):
    ag("planner", "plan", "Launch the shop")
    ag("planner", "done", 4)
    ag("planner", "done", 5)
    assert [task["status"] for task in ag.objects("--kind", "task").values()] == [*["done"] * 5, "ready"]
    assert "Launch the site" in ag("planner", "show").out


def go_on_with_react_agent(ag):
    assert "12 * 37" in ag("react-agent", "trace").out
    assert ag("react-agent", "ask", "What do a dozen lamps cost?").out == "444 euros.\n"


def go_on_with_recall_memory(ag):
    ag.env["AG_LLM_VIA"] = "cat"
    prompt = ag("chat", "say", "--user", "b", "--session", "later", "What colour is my bicycle?").out
    assert "My bicycle is red." in prompt
    assert "green" not in prompt


def go_on_with_research(ag):
    assert "It costs 2 GB of memory." in ag("research", "memo").out
    answer(ag, {"points": [{"text": "Plan for 2 GB.", "cites": ["claim#2"]}]})
    memo = ag("research", "memo", "How much memory does it need?").out
    assert "Plan for 2 GB." in memo
    assert "It used 2 GB of memory" in memo


@pytest.mark.parametrize("pack", PACKS)
def test_a_packs_run_opens_and_its_commands_go_on(ag, pack):
    # The scripted model is the one in the demo.sh that made the run.
    ag.env |= {"AG_RUN": unpack(ag, f"packs/{pack}"), "AG_LLM_VIA": f'bash "{ag.cwd}/demo.sh" model'}
    recorded = ag.events()
    assert pack in [event["payload"]["name"] for event in recorded if event["type"] == "pack.enabled"]
    assert ag("react", "--strict").json["fired"] == 0
    globals()[f"go_on_with_{pack.replace('-', '_')}"](ag)
    events = ag.events()
    assert len(events) > len(recorded)
    assert events[: len(recorded)] == recorded
    assert ag("verify").json["ok"]


def test_the_specimens_hold_no_path_of_the_machine_that_made_them():
    contents = [path.read_bytes() for path in RELEASE.rglob("*.json*")]
    contents += [content for archive in RELEASE.rglob("*.tar.xz") for content in files_in(archive).values()]
    paths = {path for content in contents for path in re.findall(rb"/(?:tmp|home|root|Users|opt|var)/[\w.-]+", content)}
    assert paths == {bytes(RECORDED_FOLDER)}


def test_the_released_surface_has_only_grown():
    released = json.loads((RELEASE / "surface.json").read_text())
    today = json.loads(subprocess.check_output([sys.executable, ROOT / "scripts" / "surface.py"]))
    broken = [f"{name} is gone" for name in released if name not in today]
    for name in released.keys() & today.keys():
        old, new = released[name], today[name]
        broken += [f"{name} no longer offers {item}" for item in old["offers"] if item not in new["offers"]]
        broken += [f"{name} now requires {item}" for item in new["requires"] if item not in old["requires"]]
    assert not broken, "\n".join(sorted(broken))
