"""Agents on the providers' SDKs and on two frameworks, killed, resumed and checked with no change to their loops."""

import os
import shutil
import signal
import sys

import pytest
from support.cli import ROOT, TIMEOUT_S, until
from support.models import KEY, Reply
from support.recorded import edit, effects, events_of, exported, warnings_in

TURNS = [
    Reply(None, calls=[("look_up", {"order": "A1"}), ("look_up", {"order": "B2"})]),
    Reply("One moment.", calls=[("refund", {"order": "A1", "cents": 500})]),
    Reply("Refunded, and sorry for the trouble. \U0001f642"),
]


@pytest.mark.parametrize("mode", ["whole", "stream"])
@pytest.mark.parametrize("sdk", ["openai", "anthropic", "openai_agents", "langgraph"])
def test_an_agent_is_killed_resumed_and_checked(ag, model, sdk, mode):
    shutil.copytree(ROOT / "tests" / "sdk_agents", ag.cwd, dirs_exist_ok=True)
    agent = [sys.executable, f"on_{sdk}.py", mode]
    model.queue(*TURNS[:2], Reply(fault="hang"), TURNS[2])
    first = ag.spawn("exec", "--gateway", "--key", "ticket-7", "--", *agent, process_group=0)
    until(lambda: len(model.requests) == 3 or first.poll() is not None)
    assert first.poll() is None, first.stderr.read().decode()
    os.killpg(first.pid, signal.SIGKILL)
    first.communicate(timeout=TIMEOUT_S)

    resumed = ag("exec", "--key", "ticket-7", "--", *agent)
    assert (resumed.out, warnings_in(resumed)) == (TURNS[2].text + "\n", [])
    assert len(model.requests) == 4
    assert model.requests[3].body == model.requests[2].body
    assert sorted(effects(ag)) == ["look_up A1", "look_up B2", "refund A1 500"]
    assert all(event["ctx"]["estimated_cost_usd"] > 0 for event in events_of(ag, "llm.responded"))

    recording = exported(ag)
    assert KEY not in (ag.cwd / recording).read_text()
    ag.env = {name: value for name, value in ag.env.items() if not name.endswith(("_API_KEY", "_BASE_URL"))}
    assert ag("check", "--write", recording, "--", *agent).json["ok"]
    edit(ag, "thirty days", "sixty-one days", "tools.py")
    changed = ag("check", "--write", recording, "--", *agent, status=7)
    assert "within [-thirty-]{+sixty-one+} days" in changed.message
    assert (len(model.requests), len(effects(ag))) == (4, 3)
