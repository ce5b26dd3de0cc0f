"""identity and communication, the narrative's loop, and the assistant that is made of them."""

import json
import os

import pytest
from support.cli import ROOT, ndjson


@pytest.fixture
def assistant(ag, run, model):
    ag.env["AG_MODEL"] = "gpt-scripted"
    ag("pack-load", ROOT / "examples" / "assistant")
    for channel in ("sms", "mail"):
        ag("communication", "channel", channel, f'{{ printf "{channel} %s " "$AG_TO"; cat; }} >>sent')
    ag("identity", "add", "owner", "--handle", "sms:+1 555 0100", "--handle", "mail:owner@example.org", "--may", "*")
    ag("identity", "add", "guest", "--handle", "sms:+15550101", "--may", "chat")
    return ag


def sent(ag):
    return (ag.cwd / "sent").read_text().splitlines() if (ag.cwd / "sent").exists() else []


def receive(ag, sender, text, *more, channel="sms", status=0):
    return ag("communication", "receive", channel, "--from", sender, "--at", 0, *more, text, status=status)


def test_it_knows_a_person_across_channels_and_remembers_what_it_told_them(assistant, model):
    ag = assistant
    model.queue("<think>hm</think>Try the harbour ferry.", "As I said.", "No idea.")
    for _ in range(2):
        receive(ag, "+1 (555) 0100", "How do I get there?", "--id", "m1")
    receive(ag, "Someone <Owner@Example.org>", "Which ferry?", channel="mail")
    receive(ag, "+15550101", "Which ferry?")
    receive(ag, "+15550101", "/remind 1m Hello")
    receive(ag, "owner", "Let me in.")
    receive(ag, "owner@example.org <else@example.org>", "Let me in.", channel="mail")
    assert "You said: Try the harbour ferry." in model.requests[1].prompt
    assert "harbour" not in model.requests[2].prompt
    assert sent(ag) == [
        "sms +1 (555) 0100 Try the harbour ferry.",
        "mail Someone <Owner@Example.org> As I said.",
        "sms +15550101 No idea.",
        "sms +15550101 You may not ask for remind.",
    ]
    assert [m["status"] for m in ag("communication", "inbox").lines] == ["accepted"] * 3 + ["refused"] * 3
    ag("export", "-o", "run.jsonl")
    assert ag("check", "run.jsonl").json["ok"]
    assert len(sent(ag)) == 4


def test_a_handle_has_one_person_and_a_pack_needs_approval_to_change_one(assistant):
    ag = assistant
    assert "handle of owner" in ag("identity", "add", "guest", "--handle", "sms:+1-555-0100", status=6).message
    ag.emit("object.updated", {"id": "person#2", "patch": {"may": ["*"]}}, "--actor", "some.pack", status=8)
    ag("identity", "who", "sms:+15550101", "--may", "plan", status=6)
    ag("identity", "remove", "guest", "--may", "chta", status=3)
    ag("identity", "remove", "guest")
    assert ag("identity", "who", "sms:+15550101").json["person"] is None


def test_reminders_and_plans_are_asked_for_and_what_goes_out_waits_for_approval(assistant, model):
    ag = assistant
    model.queue(json.dumps({"tasks": [{"number": n, "title": title, "after": []} for n, title in enumerate("ab")]}))
    lines = [{"from": "+15550100", "text": text} for text in ("/plan Move house", "", "/remind 1h30m Pack.")]
    assert "line 2" in ag("communication", "receive", "sms", "--at", 0, stdin=ndjson(lines), status=2).message
    assert sent(ag)[0].endswith("goal#1 [open] Move house")
    assert sent(ag)[3:] == ["sms +15550100 I will remind you at 1970-01-01 01:30 UTC."]
    ag("pack-load", "communication", "--set", "approve_outgoing=true")
    ticks = [ag("communication", "tick", "--at", at).json for at in (5399, 5400, 5401)]
    assert [(tick["due"], tick["pending"]) for tick in ticks] == [([], []), (["reminder#1"], ["p1"]), ([], ["p1"])]
    ag("communication", "send", "sms", "+15550101", "Never.", status=8)
    ag("reject", "p2", "--reason", "no")
    ag("approve", "p1", "--by", "operator")
    ag.emit("object.updated", {"id": "outgoing#3", "patch": {"to": "else"}}, status=6)
    for _ in range(2):
        ag("communication", "tick")
    assert sent(ag)[4:] == ["sms +15550100 Pack."]


def test_a_failed_delivery_is_tried_again_and_one_that_was_cut_off_is_not(ag, run):
    ag("pack-load", "communication")
    os.mkfifo(ag.cwd / "fifo")
    ag("communication", "channel", "pipe", "--pipe", "fifo")
    ag("communication", "channel", "dies", "cat >>sent; kill -9 $$")
    ag("communication", "send", "nowhere", "a", "x", status=3)
    ag("communication", "send", "dies", "a", "$(once)", status=8)
    ag("communication", "send", "pipe", "b", "later", status=1)
    assert "nobody is reading" in ag("communication", "outbox").lines[1]["error"]
    reader = os.open(ag.cwd / "fifo", os.O_RDONLY | os.O_NONBLOCK)
    unsettled = ag("communication", "tick", status=8)
    assert (unsettled.json["sent"], json.loads(os.read(reader, 999))["text"]) == (["outgoing#2"], "later")
    os.close(reader)
    assert "settle" in unsettled.error["hint"]
    ag("settle", ag("calls").lines[0]["seq"], "--answer", "")
    assert ag("communication", "tick").json["sent"] == ["outgoing#1"]
    assert sent(ag) == ["$(once)"]


def story_teller(request):
    """Each finished task is an episode, and the more there are, the more salient is their theme."""
    if "Split this goal" in request.prompt:
        return json.dumps({"tasks": [{"number": 1, "title": "Write a test", "after": []}]})
    if "You keep the story" not in request.prompt:
        return "Noted."
    old, _, new = request.prompt.partition("New reflections:")
    count = old.count("(valence") + 1
    episode = {"description": f"Episode {count}", "valence": 0.8, "tags": ["tests"]}
    salience = 0.3 + 0.3 * count if "I finished" in new or count == 1 else 0.2
    theme = {"label": "Testing", "salience": salience, "tags": ["tests"], "weights": {"competence": 1}}
    return json.dumps({"episodes": [episode], "themes": [theme]})


def test_the_loop_goes_round_twice_and_the_theme_raises_its_drive_within_bounds(assistant, model):
    ag, model.default = assistant, story_teller
    ag("chat", "say", "--user", "owner", "You broke the build.")
    drives = [ag("narrative", "tick", "--at", 0).json["drives"]["competence"]]
    for n in (1, 2):
        (patch,) = ag("pending").lines
        assert (patch["diff"][0]["to"]["text"], len(ag.objects("--kind", "goal"))) == (
            "Get better at my work: Testing",
            n - 1,
        )
        ag("approve", patch["patch"], "--by", "operator")
        ag("react", "--strict")
        ag("planner", "fail", n, "--note", "It was flaky.")
        ag("planner", "done", n)
        assert (
            ag.objects("--id", f"drive_goal#{n}")[f"drive_goal#{n}"] | {"status": "done", "failures": 1}
            == ag.objects()[f"drive_goal#{n}"]
        )
        drives.append(ag("narrative", "tick", "--at", n * 20_000).json["drives"]["competence"])
        assert all(words in model.requests[-1].prompt for words in ("It was flaky.", "I reached a goal of my own"))
        ag("narrative", "tick", "--at", n * 20_000 + 4000)  # the cooldown is over
    assert drives == [0.45, 0.525, 0.55]  # the base of 0.3, and at most the strength of 0.25
    for user, sees_first in (("owner", True), ("guest", False)):
        ag("chat", "say", "--user", user, "Who are you?")
        prompt = model.requests[-1].prompt
        assert ("Testing" in prompt, "Episode 2" in prompt, "Episode 1" in prompt) == (True, True, sees_first)
    ag("reject", "p3", "--reason", "enough")
    assert ag("narrative", "tick", "--at", 44_001).json["goals"] == {}
    ag("export", "-o", "run.jsonl")
    assert ag("check", "run.jsonl").json["ok"]


def test_a_goal_reaches_the_planner_at_once_if_the_policy_is_off(assistant, model):
    ag, model.default = assistant, story_teller
    ag("pack-load", "narrative", "--set", "approve_goals=false")
    ag("narrative", "reflect", "--at", 0, "I broke the build.")
    ag("narrative", "tick", "--at", 0)
    assert "task#1 [ready] Write a test" in ag("planner", "show").out


def test_a_tick_answers_what_an_outage_left_and_the_run_still_passes_check(assistant, model):
    ag, model.default = assistant, lambda _: "Hello."
    ag("communication", "channel", "down", "exit 1")
    ag("communication", "send", "down", "a", "x", status=1)
    ag("communication", "receive", "sms", "--from", "+15550100", "first", env={"AG_LLM_VIA": "false"}, status=1)
    receive(ag, "+15550101", "second")
    assert (sent(ag), ag("communication", "outbox").lines[0]["tries"]) == (["sms +15550101 Hello."], 1)
    ag.shell("mkdir elsewhere && cd elsewhere && active-graph communication tick", status=1)
    assert sent(ag)[1:] == ["sms +15550100 Hello."]
    ag("export", "-o", "run.jsonl")
    assert ag("check", "run.jsonl").json["ok"]
