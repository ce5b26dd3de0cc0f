"""The stores and recordings that released commands wrote work with today's command.

They stand for what users have on disk: if a test fails, mend the code. scripts/make-specimens adds a release's.
"""

import json
import re
import shutil
import tarfile
from pathlib import Path

import pytest
from support import specimen_model
from support.agents import ran
from support.cli import ROOT, updated
from support.models import KEY

SPECIMENS = ROOT / "tests" / "specimens"
RELEASE = SPECIMENS / "0.3.0"
# The folder in which the specimens were made.
RECORDED_FOLDER = Path("/tmp/active-graph-specimen")
# For each agent of scripts/specimens, the effects that its half-done run has still to have. Those of a model's turn are
# named TOPIC-TURN.
LEFT_TO_DO = {
    "commands": ["outer", "last"],
    "firing": ["cut"],
    "fork": ["publish"],
    "functions": ["second", "last"],
    "gateway": ["claude-3"],
    "held": ["pay"],
    "llm": ["cut"],
    "loop": ["tool-of-loop-2", "loop-3"],
    "masked": ["cut"],
    "mcp-pack": ["cut"],
    "mcp-proxy": ["cut"],
    "once": ["last"],
    "parallel": ["slow", "last"],
}
# In these the first of those effects was cut off, and its step is given an id. An MCP server or a provider is not.
RETRIED_WITH_A_STEP_ID = ("commands", "firing", "functions", "llm", "loop", "masked", "parallel")
CUT_OFF_IN_A_TOOL = ("commands", "firing", "functions", "loop", "masked", "mcp-pack", "mcp-proxy", "parallel")
RECORDINGS = ("failed", "own-ctx", "parallel-quick", "parallel-slow", "parallel-xargs")
PACKS = ("beliefs", "chat", "improve", "memory", "narrative", "planner", "react-agent", "recall-memory", "research")


def files_in(archive):
    with tarfile.open(archive) as opened:
        return {member.name: opened.extractfile(member).read() for member in opened if member.isfile()}


def extract(ag, archive):
    """Puts a specimen's store and working files into the test's folder."""
    for path, content in files_in(archive).items():
        (ag.cwd / path).parent.mkdir(parents=True, exist_ok=True)
        (ag.cwd / path).write_bytes(content)


def resume(ag, status=0):
    """Resumes the specimen's agent, and returns the names of the commands that really ran."""
    before = len(ran(ag))
    ag("exec", "--key", "specimen", "--", "bash", "agent.sh", status=status)
    return ran(ag)[before:]


def each_agent(test):
    """Runs a test for each agent of each release that has them, with the path of its archive as `archive`."""
    archives = sorted(SPECIMENS.glob("*/*.tar.xz"))
    assert {name_of(archive) for archive in archives} == LEFT_TO_DO.keys()
    return pytest.mark.parametrize("archive", archives, ids=lambda path: f"{path.parent.name}-{name_of(path)}")(test)


def name_of(archive):
    return archive.name.removesuffix(".tar.xz")


def recording_of(archive):
    return archive.with_name(f"{name_of(archive)}.jsonl")


def step_ids(ag, effect):
    """The AG_STEP of each time that an effect really happened."""
    lines = [line.partition(" ") for line in (ag.cwd / "step-ids").read_text().splitlines()]
    return [step_id for name, _, step_id in lines if name == effect]


def assert_holds_what_was_stored(ag):
    """Each run begins with the events that the release read in it, and has their digest."""
    stored = {path.stem: path.read_text() for path in (ag.cwd / "expected").glob("*.events")}
    assert stored
    for run, events in stored.items():
        digest = (ag.cwd / "expected" / f"{run}.digest").read_text().strip()
        assert ag("events", "--run", run).out.startswith(events)
        assert ag("verify", "--run", run, "--digest", digest).json["ok"]
    assert ag("verify", "--all").json["ok"]


def approve_the_payment(ag):
    assert resume(ag, status=8) == []
    ag("approve", "--run", "key:specimen", "p1", "--by", "reviewer")


def settle_the_payment(ag):
    assert resume(ag, status=8) == []
    request = ag.events("--run", "key:specimen", "--type", "tool.requested")[-1]
    ag("settle", "--run", "key:specimen", request["seq"], "--answer", "paid by hand\n")


@each_agent
def test_a_store_opens_whole(ag, archive):
    extract(ag, archive)
    stored = {path.stem: path.read_text().strip() for path in (ag.cwd / "expected").glob("*.digest")}
    assert {run["run"]: ag("digest", "--run", run["run"]).json["digest"] for run in ag("runs").lines} == stored
    assert_holds_what_was_stored(ag)


@each_agent
def test_a_half_done_run_resumes_and_repeats_nothing_that_was_finished(ag, model, archive):
    extract(ag, archive)
    name, before = name_of(archive), ran(ag)
    model.default = lambda request: specimen_model.answer(request, ag.cwd)
    if name == "held":
        approve_the_payment(ag)
    if name == "once":
        settle_the_payment(ag)

    if name in CUT_OFF_IN_A_TOOL:
        assert resume(ag, status=8) == []

    resumed = ag("exec", "--key", "specimen", *["--no-once"] * (name in CUT_OFF_IN_A_TOOL), "--", "bash", "agent.sh")
    assert ran(ag) == before + LEFT_TO_DO[name]
    assert resumed.out == (ag.cwd / "expected" / "stdout").read_text()
    if name in RETRIED_WITH_A_STEP_ID:
        first, second = step_ids(ag, LEFT_TO_DO[name][0])
        assert first == second != ""
    assert ag("show", "--run", "key:specimen").json["status"] == "done"
    assert_holds_what_was_stored(ag)

    ag("export", "--run", "key:specimen", "-o", "resumed.jsonl")
    assert ag("check", "--write", "resumed.jsonl", "--", "bash", "agent.sh").json["ok"]
    assert ran(ag) == before + LEFT_TO_DO[name]


@each_agent
def test_a_recording_is_imported_and_exported_again_the_same(ag, archive):
    recorded = recording_of(archive).read_text().splitlines()
    run = ag("import", recording_of(archive)).json["run"]
    exported = ag("export", "--run", run).out.splitlines()
    if name_of(archive) == "firing":  # Its behaviour is not imported, and the closing record's `header` covers that.
        assert json.loads(recorded.pop(1))["behavior"] == "worker"
        assert json.loads(exported.pop())["digest"] == json.loads(recorded.pop())["digest"]
    if any('"stderr":' in line for line in recorded):  # Today's leave that out, and so have another digest.
        recorded = [re.sub(r',"stderr":"(?:[^"\\]|\\.)*"', "", line) for line in recorded]
        assert json.loads(exported.pop())["count"] == json.loads(recorded.pop())["count"]
    assert exported == recorded
    assert ag("verify", "--all").json["ok"]


@each_agent
def test_a_recording_passes_its_check(ag, archive):
    extract(ag, archive)
    before = ran(ag)
    assert ag("check", "--write", recording_of(archive), "--stdout", "expected/stdout", "--", "bash", "agent.sh").json[
        "ok"
    ]
    assert ran(ag) == before


def test_the_specimens_hold_no_secret_and_no_path_of_the_machine_that_made_them():
    contents = [path.read_bytes() for path in SPECIMENS.glob("*/**/*.jsonl")]
    contents += [content for archive in SPECIMENS.rglob("*.tar.xz") for content in files_in(archive).values()]
    folders = rb"/(?:tmp|home|root|Users|opt|var|usr|work)/(?!bin/env )[\w.-]+"
    assert {path for content in contents for path in re.findall(folders, content)} == {bytes(RECORDED_FOLDER)}
    assert not any(KEY.encode() in content for content in contents)


# The specimens of 0.3.0 are laid out in another way, and have their own agents.


def unpack(ag, name):
    """Extracts a specimen of 0.3.0, and returns its run, which is live."""
    extract(ag, RELEASE / f"{name}.tar.xz")
    assert ag("verify", "--all").json["ok"]
    return ag("runs", "--status", "live").lines[0]["run"]


def payloads(ag, run, type):
    return [event["payload"] for event in ag.events("--run", run, "--type", type)]


def assert_done_and_passes_check(ag, run, behaviors=()):
    """`check` runs the behaviours again, and no command of a call."""
    assert ag("runs").json["status"] == "done"
    assert ag("verify", "--run", run).json["ok"]
    before = ran(ag)
    ag("export", "--run", run, "-o", "run.jsonl")
    assert ag("check", "run.jsonl", "--write", "--", "bash", "agent.sh").json["ok"]
    assert ran(ag) == [*before, *behaviors]


def test_a_killed_run_resumes_and_repeats_no_success(ag):
    run = unpack(ag, "stores/killed")
    assert ran(ag) == ["pick", "weather", "survey", "llm", "noter", "book"]
    recorded = ag.events("--run", run)
    assert (recorded[-1]["type"], recorded[-1]["payload"]["name"]) == ("tool.requested", "book")
    # `weather` fails every time, so the script takes the same path whether that failure is served or run again.
    assert set(resume(ag, status=8)) <= {"weather"}
    ag("settle", "--run", run, recorded[-1]["seq"], "--retry")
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


def word_the_first_turn_anew(ag):
    """A model that is asked twice seldom says the same. This one also notes each of its turns in `ran`."""
    (ag.cwd / "other-model.sh").write_text('echo model >>ran; sh model.sh | sed \'s/"it"/"it again"/\'')
    agent = (ag.cwd / "agent.sh").read_text()
    (ag.cwd / "agent.sh").write_text(agent.replace("'sh model.sh'", "'sh other-model.sh'"))


def test_a_held_tool_loop_goes_on_with_the_call_that_was_approved(ag):
    run = unpack(ag, "stores/loop")
    word_the_first_turn_anew(ag)
    ag("approve", "--run", run, "p1", "--by", "reviewer")
    assert resume(ag) == ["mend", "model", "probe", "model"]
    assert payloads(ag, run, "finding.recorded") == [{"answer": "mended"}]
    assert ag("runs").json["status"] == "done"


def test_a_tool_loop_that_was_cut_short_repeats_no_tool_and_no_turn(ag):
    extract(ag, RELEASE / "stores" / "loop.tar.xz")
    shutil.rmtree(ag.store)
    (ag.cwd / "hold").unlink()
    word_the_first_turn_anew(ag)
    whole = ag("import", RELEASE / "recordings" / "loop.jsonl").json["run"]
    last_request = ag.events("--run", whole, "--type", "llm.requested")[-1]
    fork = ag.fork(whole, last_request["seq"])
    ag("exec", "--run", fork, "--", "bash", "agent.sh")
    assert ran(ag) == ["model"]
    assert payloads(ag, fork, "finding.recorded") == [{"answer": "mended"}]


def test_the_recording_of_a_tool_loop_passes_after_one_update(ag):
    shutil.copy(RELEASE / "recordings" / "loop.jsonl", ag.cwd)
    script = "--", "bash", RELEASE / "scripts" / "loop.sh"
    assert "changed call (llm.requested)" in ag("check", "--write", "loop.jsonl", *script, status=7).message
    ag("check", "--write", "loop.jsonl", "--update", *script)
    assert ag("check", "--write", "loop.jsonl", *script).json["ok"]
    assert ran(ag) == []


def check_arguments(name, *options):
    recording, script = RELEASE / "recordings" / f"{name}.jsonl", RELEASE / "scripts" / f"{name}.sh"
    return "check", recording, *options, "--", "bash", script


@pytest.mark.parametrize("name", RECORDINGS)
def test_a_scripts_recording_passes_check(ag, name):
    assert ag(*check_arguments(name)).json["ok"]
    assert ran(ag) == []


def test_the_recording_of_two_chains_side_by_side_passes_check_in_any_order(ag):
    assert ag(*check_arguments("parallel-chains", "--any-order")).json["ok"]


def test_the_recording_of_a_killed_and_resumed_script_passes_check(ag):
    unpack(ag, "stores/killed")  # for its behaviour
    before = ran(ag)
    assert ag("check", "--write", *check_arguments("killed")[1:]).json["ok"]
    assert ran(ag)[len(before) :] == ["noter"]


def test_a_recording_that_holds_its_own_folder_passes_check_in_that_folder(ag):
    RECORDED_FOLDER.mkdir(exist_ok=True)  # nothing is written there, so test runs can share it
    ag.cwd, ag.env["PWD"] = RECORDED_FOLDER, str(RECORDED_FOLDER)
    assert ag(*check_arguments("own-folder")).json["ok"]


def bundled_hashes(ag):
    return {pack["pack"]: pack["hash"] for pack in ag("packs", "--available").lines}


@pytest.mark.parametrize("pack", [pack for pack in PACKS if pack != "beliefs"])
def test_a_packs_recording_passes_check_with_the_bundled_packs(ag, pack):
    recording = RELEASE / "packs" / f"{pack}.jsonl"
    lines = map(json.loads, recording.read_text().splitlines())
    ran_with = {
        line["payload"]["name"]: line["payload"]["hash"] for line in lines if line.get("type") == "pack.enabled"
    }
    (checked,) = ag("check", recording).json["files"]
    ran_with |= {changed["pack"]: changed["to"]["hash"] for changed in checked.get("packs", ())}
    assert ran_with.items() <= bundled_hashes(ag).items()


def test_the_recording_of_a_pack_that_now_asks_otherwise_passes_after_one_update(ag):
    extract(ag, RELEASE / "packs" / "beliefs.tar.xz")  # for the scripted model in its demo.sh
    shutil.rmtree(ag.store)
    shutil.copy(RELEASE / "packs" / "beliefs.jsonl", ag.cwd)
    assert "changed call (llm.requested)" in ag("check", "beliefs.jsonl", status=7).message
    ag("check", "beliefs.jsonl", "--update", env={"AG_LLM_VIA": "bash demo.sh model"})
    assert ag("check", "beliefs.jsonl").json["ok"]


@pytest.mark.parametrize("pack", ["beliefs", "chat", "improve", "narrative", "planner", "recall-memory", "research"])
def test_an_imported_run_goes_on_after_the_command_that_its_error_gives(ag, pack):
    ag.env["AG_RUN"] = ag("import", RELEASE / "packs" / f"{pack}.jsonl").json["run"]
    before = ag("packs").lines
    assert ag.objects()

    refused = ag.emit("x.more", status=6)
    assert "is not installed here" in refused.message
    command = refused.error["hint"].split("`")[1]
    assert command.count("active-graph pack-load") == sum(not loaded["installed"] for loaded in before)
    assert ag.shell(command).err == ""

    after = {loaded["pack"]: loaded for loaded in ag("packs").lines}
    assert after.keys() == {loaded["pack"] for loaded in before}
    assert all(loaded["installed"] for loaded in after.values())
    assert ag("react", "--strict").json["fired"] == 0
    assert ag.emit("x.more").json["seq"]


def test_an_imported_chat_gets_no_second_memory_if_it_is_loaded_before_its_own(ag):
    ag.env |= {"AG_RUN": ag("import", RELEASE / "packs" / "recall-memory.jsonl").json["run"], "AG_LLM_VIA": "cat"}
    assert "also_loaded" not in ag("pack-load", "chat", "--set", "model=scripted").json
    ag("pack-load", "recall-memory")
    assert (
        "My bicycle is red." in ag("chat", "say", "--user", "b", "--session", "new", "What colour is my bicycle?").out
    )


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
