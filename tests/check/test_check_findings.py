"""What `check` reports and how, what it waits for, and `--update`."""

import json
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.agents import PRELUDE, behavior, ran, script
from support.cli import on_terminal, until
from support.packs import policy, write_pack

from activegraph_cli.jsontext.words import changed_words

SLEEP = "active-graph call --name {} -- sleep {}"
BOTH = f"{SLEEP.format('p1', 0.4)} & {SLEEP.format('p2', 0.4)} & wait"
LLM = "active-graph llm --model m --via 'echo m >> ran; cat'"
UPDATE = ("--update", "--only", "*")


def record(ag, agent=None, *options):
    if agent:
        ag("exec", "--key", "k", *options, *script(agent))
    ag("export", "--run", ag("runs", "--tag", "key:k").json["run"], "-o", "run.jsonl")
    (ag.cwd / "ran").unlink(missing_ok=True)
    return lines(ag)


def lines(ag):
    return (ag.cwd / "run.jsonl").read_text().splitlines()


def check(ag, agent, *options, status=0):
    """With --write, a tool that is really run shows in `ran`."""
    return ag("check", "run.jsonl", "--write", *options, *script(agent), status=status)


def found(ag, agent, *options):
    return check(ag, agent, *options, status=7).json["files"][0]["divergence"]


@pytest.mark.parametrize(
    "changed",
    [
        f"{BOTH}; ask drop; ask backup",
        f"ask backup; {BOTH}; ask drop",
        f"{SLEEP.format('p1', 0.4)}; ask backup; ask drop; {SLEEP.format('p2', 0.4)}",
    ],
)
def test_an_overlap_frees_only_the_steps_that_are_part_of_it(ag, changed):
    record(ag, f"{BOTH}; ask backup; ask drop")
    check(ag, f"{SLEEP.format('p2', 0.4)}; {SLEEP.format('p1', 0.4)}; ask backup; ask drop")
    assert found(ag, changed)["kind"] == "moved"
    check(ag, changed, "--any-order")


def test_a_step_after_a_slow_call_does_not_overtake_those_that_ran_beside_it(ag):
    agent = f"{{ {SLEEP.format('slow', 1.5)}; ask after; }} & {{ sleep 0.6; ask beside; note beside; }} & wait"
    record(ag, agent)
    check(ag, agent)


def test_the_last_command_of_a_shell_is_not_taken_for_one_that_ran_beside_the_others(ag):
    one, two = (f"active-graph call --name {name} -- true" for name in ("backup", "drop"))
    busy = "for n in $(seq 30000); do :; done"
    record(ag, f"{busy}; {one}; exec {two}")
    assert found(ag, f"{busy}; {two}; exec {one}")["kind"] == "moved"


def test_the_order_of_a_resumed_run_is_that_of_its_last_attempt(ag):
    agent = "ask backup || failed=1; ask drop; exit ${failed-0}"
    ag("exec", "--key", "k", *script(f"touch broken.backup; {agent}"), status=1)
    ag("exec", "--run", "last", *script(f"rm broken.backup; {agent}"))
    record(ag)
    check(ag, agent)
    assert found(ag, "ask drop; ask backup")["kind"] == "moved"


@pytest.mark.parametrize(
    ("agent", "expected", "count"),
    [
        (
            "note same; ask a; note same; ask new || true; ask t one two; ask t three four",
            {"kind": "extra", "seq": 6},
            1,
        ),
        ("ask a; note same; ask t one two; ask t three four", {"kind": "missing", "seq": 2}, 1),
        ("note same; ask a; note same; ask t three five || true", {"kind": "missing", "seq": 6}, 2),
        ("note same; ask a; note same; ask t one two; ask t three five || true", {"kind": "changed", "seq": 8}, 1),
    ],
    ids=["added", "the first of two removed", "one removed and the next changed", "changed"],
)
def test_steps_are_paired_as_a_diff_pairs_lines(ag, agent, expected, count):
    say = "note() { active-graph emit --type x.note --payload {}; }; "
    record(ag, say + "note same; ask a; note same; ask t one two; ask t three four")
    (verdict,) = check(ag, say + agent, status=7).json["files"]
    assert (verdict["differences"], verdict["divergence"] | expected) == (count, verdict["divergence"])


def test_the_changed_words_are_shown_everywhere(ag):
    prompt = "You are careful. " * 50 + "Refund within {} days." + " Be kind." * 50
    record(ag, f"{LLM} '{prompt.format('thirty')}'")
    changed = script(f"{LLM} '{prompt.format('sixty')}'")
    done = ag("check", "run.jsonl", "--junit", "out.xml", *changed, env={"GITHUB_ACTIONS": "true"}, status=7)
    suite = ElementTree.parse(ag.cwd / "out.xml").find("testsuite")
    for text in (done.message, done.out.splitlines()[0], suite.find("testcase/failure").get("message")):
        assert "within [-thirty-]{+sixty+} days" in text
        assert len(text) < 300
    assert float(suite.get("time")) > 0
    assert "\x1b[31m[-thirty-]\x1b[0m\x1b[32m{+sixty+}" in on_terminal(ag, "check", "run.jsonl", *changed)


@given(st.text("ab .\n\x1b語", max_size=60), st.text("ab .\n\x1b語", max_size=60), st.sampled_from(["", "word " * 900]))
def test_a_word_diff_is_one_short_line_that_shows_any_change(one, other, around):
    line = changed_words(around + one + around, around + other + around)
    assert line.isprintable()
    assert len(line) < 1500
    assert ("[-" in line or "{+" in line) == (one != other)


def test_a_mask_is_suggested_only_where_it_would_settle_it(ag):
    agent = 'ask a "$(mktemp -u) at $(date +%s%N)" 30'
    record(ag, agent)
    assert "`--mask time --mask tmp`" in check(ag, agent, status=7).message
    assert "masks" not in found(ag, agent.replace(" 30", " 60"))
    assert check(ag, agent, "--mask", "time", "--mask", "tmp", *UPDATE).json["files"][0]["updated"]
    check(ag, agent)
    assert ran(ag) == []
    assert "--mask" in check(ag, agent, "--mask", "(", status=2).message


@pytest.mark.parametrize("loop", ["until ask b; do sleep 0.1; done", "n=0; until ask b $((n++)); do :; done"])
def test_a_script_that_keeps_asking_is_stopped(ag, loop):
    record(ag, "ask a")
    assert found(ag, f"({loop}) & wait")["type"] == "tool.requested"


def test_a_timeout_ends_the_script_and_all_that_it_started(ag):
    record(ag, "ask a")
    assert "--timeout" in check(ag, "ask a; sleep 100 & sleep 100", "--timeout", 1, status=7).message


def test_a_check_that_compares_nothing_says_so(ag):
    record(ag, "true")
    assert "no code ran" in ag("check", "run.jsonl", status=2).message
    assert "no step was compared" in check(ag, "true").warnings[0]


def test_a_child_is_recorded_checked_and_updated_with_its_parent(ag):
    agent = """ask a; active-graph exec --key child -- bash -ec 'ask mail $0; note sent' $TO; ask b"""
    ag.env["TO"] = "ann"
    before = record(ag, agent)
    assert check(ag, agent).warnings == []
    assert found(ag, "ask a; ask b").items() >= {"kind": "missing", "child": "key:child"}.items()
    ag.env["TO"] = "bob"
    divergence = found(ag, agent)
    assert (divergence["child"], divergence["words"]) == ("key:child", "[-ann-]{+bob+}")
    assert "ann" in before[divergence["line"] - 1]
    check(ag, agent, *UPDATE)
    check(ag, agent)
    assert (ran(ag), lines(ag)[:8]) == (["mail"], before[:8])
    imported = ag("import", "run.jsonl", "--dir", "other").json["run"]
    assert ag("export", "--run", imported, "--dir", "other").out.splitlines() == lines(ag)
    (ag.cwd / "run.jsonl").write_text("\n".join(before[:8]))
    assert "cut short" in check(ag, agent, status=2).message


@pytest.mark.parametrize(
    "waiting",
    [
        "active-graph wait --types object.created --since 3 | jq -r .payload.data",
        "active-graph events --type object.created --follow --limit 1 | jq -r .payload.data",
        "until active-graph graph --kind reply | jq -r .data | grep .; do sleep 0.05; done",
    ],
    ids=["wait", "follow", "poll"],
)
def test_an_event_from_outside_that_the_script_waited_for_is_replayed(ag, waiting):
    agent = f'ask question; ask thanks "$({waiting})"'
    process = ag.spawn("exec", "--key", "k", *script(agent))
    run = until(lambda: ag("runs").lines)[0]["run"]
    until(lambda: ag.events("--run", run, "--type", "tool.responded"))
    ag.emit("object.created", {"kind": "reply", "data": "yes"}, "--run", run)
    assert process.wait() == 0
    record(ag)
    check(ag, agent)
    check(ag, f"ask new; {agent.replace('since 3', 'since 5')}", *UPDATE)
    assert ran(ag) == ["new"]


def test_stdout_is_compared_with_a_file(ag):
    agent = 'ask a; note one; echo "in $PWD: $WORD"'
    ag.env["WORD"] = "fine"
    record(ag, agent)
    assert "out.txt" in check(ag, agent, "--stdout", "out.txt", status=2).message
    check(ag, agent, "--stdout", "out.txt", *UPDATE)
    (path := ag.cwd / "out.txt").write_text(path.read_text(), encoding="utf-16", newline="\r\n")
    check(ag, agent, "--stdout", "out.txt")
    ag.env["WORD"] = "broken"
    assert "[-fine-]{+broken+}" in check(ag, agent, "--stdout", "out.txt", status=7).message


def test_an_update_can_be_kept_from_doing_harm(ag):
    before = record(ag, f"ask a; {LLM} one")
    agent = f"ask a; {LLM} two || true; ask deploy || true"
    dry = check(ag, agent, "--update", "--dry-run").json["files"][0]
    assert [request.get("name") or request["prompt"] for request in dry["would_call"]] == ["two", "deploy"]
    assert ran(ag) == []
    assert "deploy" in check(ag, agent, "--update", status=1).message
    assert (ran(ag), lines(ag)) == (["m"], before)
    check(ag, f"ask a; {LLM} two", "--update")
    check(ag, f"ask a; {LLM} two")


def test_an_update_leaves_the_lines_of_parallel_calls_where_they_are(ag):
    agent = "ask first; for n in $ITEMS; do active-graph call --name t -- sleep 0.$n & sleep 0.05; done; wait; ask last"
    ag.env["ITEMS"] = "9 7 5"
    before = record(ag, agent)
    ag.env["ITEMS"] = "5 1 9 7"
    check(ag, agent, *UPDATE)
    assert [line for line in lines(ag) if line in before] == before[:-1]
    check(ag, agent)


def test_an_update_keeps_a_failure_that_a_resume_was_served(ag):
    agent = "touch broken.t; ask t || { ask mend; rm broken.t; [ -e go ] || kill -9 $$; ask t; }"
    ag("exec", "--key", "k", *script(agent), status=137)
    (ag.cwd / "go").touch()
    record(ag, agent)
    check(ag, f"ask new; {agent}", *UPDATE)
    check(ag, f"ask new; {agent}")
    assert ran(ag) == ["new"]


@pytest.mark.parametrize("step", ["ask publish", "note"])
def test_an_approval_goes_with_its_own_request_wherever_that_moves(ag, step):
    write_pack(ag, policy("approval", "publish", ["call"]) + policy("approval", "note", ["create"]))
    agent = f"active-graph pack-load guard; ask a; {step} seen || held=8; ask b; exit ${{held-0}}"
    ag("exec", "--key", "k", *script(agent), status=8)
    ag("approve", "p1", "--run", ag("runs").json["run"], "--by", "reviewer")
    before = record(ag, agent, "--no-strict")
    check(ag, agent)
    assert "approval" in check(ag, agent.replace("seen", "unseen"), *UPDATE, status=1).message
    assert (ran(ag), lines(ag)) == ([], before)
    for edited in (agent.replace("ask a;", "ask a; ask new;"), agent.replace("ask a;", "")):
        check(ag, edited, *UPDATE)
        check(ag, edited)
    assert ran(ag) == ["new"]


def test_nor_does_it_stand_for_a_behaviours_other_request(ag, run):
    ag("pack-load", write_pack(ag, policy("approval", "publish", ["call"])))
    behavior(ag, "b", "ask publish seen >&2")
    ag.shell(PRELUDE + "active-graph emit --type x.go --payload {}; active-graph react")
    ag("approve", "p1", "--by", "reviewer")
    ag("react", "--strict")
    ag("export", "-o", "run.jsonl")
    ag("check", "--write", "run.jsonl")
    behavior(ag, "b", "ask publish unseen >&2")
    ag("check", "--write", "run.jsonl", "--update")
    assert ran(ag) == ["publish"]
    assert "patch.applied" not in [json.loads(line).get("type") for line in lines(ag)]


def test_an_overlap_does_not_free_other_commands_of_the_same_name(ag):
    first, backup, drop = (
        f"active-graph call --name sh -- sh -c '{text}'" for text in ("sleep 0.3", "echo a b", "true")
    )
    record(ag, f"{first} & {first} & wait; {backup}; {drop}")
    assert found(ag, f"{first} & {first} & wait; {drop}; {backup}")["kind"] == "moved"


def test_an_item_that_ran_alone_is_as_free_as_the_others(ag):
    item = "active-graph call --name item -- sh -c 'sleep 0.3'"
    record(ag, f"{item} a & {item} b & wait; {item} c")
    check(ag, f"{item} c; {item} b; {item} a")


def test_a_draft_that_was_rejected_and_then_edited_does_not_count(ag):
    write_pack(ag, policy("approval", "publish", ["call"]))
    for text, answer in (("draft", ["reject", "p1"]), ("final", ["approve", "p2", "--by", "reviewer"])):
        run = ("--key", "k") if text == "draft" else ("--run", "last")
        ag("exec", *run, *script(agent := f"active-graph pack-load guard; ask publish {text}"), status=8)
        ag(*answer, "--run", ag("runs").json["run"])
    record(ag, agent)
    check(ag, agent)


def test_a_behaviour_that_failed_a_call_and_made_it_again_after_an_approval_checks_clean(ag, run):
    ag("pack-load", write_pack(ag, policy("approval", "mend", ["call"])))
    behavior(ag, "b", "exec >&2; touch broken.t; ask t || { ask mend; rm broken.t; ask t; }")
    ag.shell(PRELUDE + "active-graph emit --type x.go --payload {}; active-graph react")
    ag("approve", "p1", "--by", "reviewer")
    ag("react", "--strict")
    assert ran(ag) == ["t", "mend", "t"]
    ag("export", "-o", "run.jsonl")
    assert ag("check", "run.jsonl").json["ok"]
