"""The bundled packs, through the command, with scripted models."""

import ast
import json
import re
import sys
import tomllib

import pytest
from support.cli import ROOT, created, updated
from support.models import ModelServer
from support.scale import sized

import activegraph_cli

PACKS = sorted(path.parent for path in (ROOT / "activegraph_cli" / "packs").glob("*/pack.toml"))
# The others have tests of their own.
OURS = [pack for pack in PACKS if pack.name not in ("beliefs", "improve", "narrative")]
LIBRARIES = {*sys.stdlib_module_names, "dateutil", "httpx2", "markdown_it", "trafilatura", "transformers"}


class Model(ModelServer):
    def answers(self, *replies):
        self.queue(*(reply if isinstance(reply, str) else json.dumps(reply) for reply in replies))


@pytest.fixture
def model(ag, run):
    with Model() as server:
        ag.env |= server.openai_env | {"AG_MODEL": "gpt-scripted"}
        yield server


def load_own(ag, name, manifest, *args):
    (ag.cwd / name).mkdir()
    (ag.cwd / name / "pack.toml").write_text(f'[pack]\nname = "{name}"\nversion = "1.0.0"\n{manifest}')
    ag("pack-load", name, *args)


def timeless(recording):
    """Less the times and the run's id, and the closing record that covers them."""
    lines = [json.loads(line) for line in re.sub(r"r\d{10}-[0-9a-f]{4}", "RUN", recording).splitlines()[:-1]]
    return [{key: value for key, value in line.items() if key not in ("ts_ms", "ctx")} for line in lines]


def test_every_pack_has_a_recording_that_passes_check(ag):
    listed = [pack["recordings"] for pack in ag("packs", "--available").lines]
    assert len(listed) == len(PACKS)
    assert all(listed)
    assert ag("check", *(path for paths in listed for path in paths)).json["ok"]


@pytest.mark.parametrize("pack", sized(OURS[:1], OURS), ids=lambda pack: pack.name)
def test_a_recording_is_labelled_and_its_script_makes_it_again(ag, pack):
    recorded = (pack / "recordings" / "demo.jsonl").read_text()
    made = ag.shell(f'bash "{pack}/recordings/demo.sh"').out
    assert timeless(made) == timeless(recorded), "in its folder, run: bash demo.sh >demo.jsonl"
    assert "scripted" in timeless(recorded)[0]["goal"]
    assert {line["payload"]["model"] for line in timeless(made) if line.get("type") == "llm.requested"} == {"scripted"}


def test_the_packs_import_only_the_public_api():
    for path in (path for pack in PACKS for path in pack.rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                assert all(alias.name.partition(".")[0] in LIBRARIES for alias in node.names), path
            elif isinstance(node, ast.ImportFrom) and node.module == "activegraph_cli":
                assert {alias.name for alias in node.names} <= {*activegraph_cli.__all__}, path
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 1 or node.module.partition(".")[0] in LIBRARIES, path


def test_the_planner_mends_a_poor_plan_and_unblocks_in_order(ag, model):
    ag("pack-load", "planner")
    tasks = [(1, "a", [3, 1, 99]), (2, "b", [1, 1]), (3, "c", [1, 2]), (4, " ", [])]
    model.answers({"tasks": [dict(zip(("number", "title", "after"), task, strict=True)) for task in tasks]})
    assert ag("planner", "plan", "ship").out.splitlines() == [
        "goal#1 [open] ship",
        "  task#1 [ready] a",
        "  task#2 [blocked] b (waits for task#1)",
        "  task#3 [blocked] c (waits for task#1, task#2)",
    ]
    assert model.requests[0].body["response_format"]["json_schema"]["strict"]
    assert ag("planner", "done", "task#2", status=2).message == "task#2 waits for task#1"
    ag("planner", "done", "nine", status=3)
    assert "task#2 [ready] b\n  task#3 [blocked]" in ag("planner", "done", "1").out
    ag.batch(updated("task#2", {"status": "done"}))
    assert "goal#1 [done]" in ag("planner", "done", "3").out


def test_the_planner_goes_on_after_prose_an_empty_plan_and_a_budget(ag, model):
    ag("pack-load", "planner")
    model.answers("Sure! First,", {"tasks": []})
    failed = ag("planner", "plan", "ship", status=1)
    assert "--retry-failed" in failed.error["hint"]
    ag("react", "--retry-failed", "--strict")
    assert ag.objects("--kind", "task") == {"task#1": {"title": "ship", "status": "ready"}}
    ag("budget", "--calls", "2")
    assert "budget" in ag("planner", "plan", "more", status=6).message


def turn(action, input):
    return {"thought": "hm", "action": action, "input": input}


def test_the_agent_observes_mistakes_and_refusals_and_stops_at_its_limit(ag, model):
    ag("pack-load", "react-agent", "--set", "max_steps=4")
    policies = [("look_up", "deny"), ("calculate", "approval")]
    rule = '[[policies]]\nkind = "{}"\nactions = ["call"]\nrequire = "{}"\n'
    load_own(ag, "guard", "".join(rule.format(*policy) for policy in policies))
    model.answers(turn("browse", 1), turn("look_up", "x"), turn("Calculate", "1+1"), turn("calculate", "2^3"), "8")
    held = ag("react-agent", "ask", "what?", status=8)
    assert (held.out, held.message.partition(":")[0]) == ("", "question#1 has no answer yet")
    ag("reject", "p1", "--reason", "too easy")
    ag("react")
    ag("approve", "p2", "--by", "operator")
    ag("react", "--strict")
    unknown, denied, rejected, approved = ag.objects("--kind", "observation").values()
    assert [step["ok"] for step in (unknown, denied, rejected)] == [False] * 3
    assert approved == {"text": "8", "ok": True}
    assert all(words in model.requests[-1].prompt for words in ("no such action", denied["text"], "too easy"))
    assert ag.objects("--kind", "answer") == {"answer#1": {"text": "8", "at_limit": True}}


def test_the_calculator_only_calculates(ag, run):
    ag("pack-load", "react-agent")
    for text, status, said in [
        ("-(0.1 + 0.2) * 10", 0, "-3\n"),
        ("len('abc')", 2, "only real numbers"),
        ("9**9**9", 2, "too large"),
        ("(-8) ** 0.5", 2, "only real numbers"),
        ("1 / 0", 2, "division by zero"),
    ]:
        assert said in ag("call", "--name", "calculate", "--stdin", stdin=text, status=status).out


def test_research_keeps_only_real_quotes_and_citations(ag, model):
    ag("pack-load", "research", "--set", "max_source_chars=50")
    assert "no claims" in ag("research", "memo", "why?", status=2).message
    ag("research", "read", "missing.txt", status=2)
    (ag.cwd / "a.txt").write_text("The pump lifts\n  150 litres. It is loud.\n\nThe pump is quiet. It is loud.")
    first = [("Lifts 150.", '"the pump lifts 150 litres"'), ("Lifts 15.", "pump lifts 15"), ("Big.", "")]
    first += [("Lifts 50.", "50 litres"), ("", "It is loud"), ("Loud.", "It is loud")]
    second = [("loud.", "It is loud"), ("Quiet.", "pump is quiet")]
    model.answers(*({"claims": [{"text": t, "quote": q} for t, q in claims]} for claims in (first, second)))
    against = [{"claim": claim, "reason": "Noise."} for claim in ("2", "claim#2", "claim#3", "source#1")]
    model.answers({"contradictions": []}, {"contradictions": against})
    found = ag("research", "read", "a.txt").out
    assert found.count("dropped") == 4
    assert ag("research", "read", "a.txt").out == found
    assert [claim["text"] for claim in ag.objects("--kind", "claim").values()] == ["Lifts 150.", "Loud.", "Quiet."]
    assert ag.objects("--id", "evidence#1")["evidence#1"] == {"quote": "The pump lifts\n  150 litres", "start": 0}
    ag.batch(updated("source#1", {"text": "other"}), status=6)

    ag.batch(created("claim", {"text": "It has no evidence."}))
    points = [("Quiet [^9].", ["Claim 3", "claim#3", "claim#77"]), ("Cheap.", ["source#1", "claim#4"]), ("Red.", [])]
    model.answers({"contradictions": []}, {"points": [{"text": text, "cites": cites} for text, cites in points]})
    assert ag("research", "memo", "Buy it?").out.strip().split("\n\n") == [
        "# Buy it?",
        r"- Quiet \[^9\].[^1]",
        "Points left out for want of evidence: 2.",
        "## Contradictions",
        "- Noise.[^2][^1]",
        '[^1]: Quiet. (claim#3) "pump is quiet", a.txt',
        '[^2]: Loud. (claim#2) "It is loud", a.txt; "It is loud", a.txt',
    ]
    model.answers({"points": []})
    assert "No point has evidence." in ag("research", "memo", "And?").out


def test_chat_keeps_users_apart_and_its_persona_waits_for_approval(ag, model):
    ag("pack-load", "chat", "--set", "persona=Plain.")
    ag("chat", "persona", "Rude.", status=8)
    ag("chat", "say", "--user", "a", "my secret")
    assert "my secret" not in ag("chat", "say", "--user", "b", "hello").out
    ag("approve", "p1", "--by", "user", status=6)
    ag("approve", "p1", "--by", "operator")
    reply = ag("chat", "say", "--user", "a", "--session", "other", "again").out
    assert (reply.count("my secret"), reply.count("again"), reply.count("hello")) == (1, 1, 0)
    assert [request.body["messages"][0]["content"] for request in model.requests] == ["Plain.", "Plain.", "Rude."]
    ag.batch(created("persona", {"text": "Another."}), status=8)


def test_another_memory_takes_the_place_of_the_bundled_one(ag, model):
    ag("pack-load", "chat")
    model.answers("Hi.")
    ag("chat", "say", "first")
    ag("pack-unload", "memory", status=2)
    load_own(ag, "mirror", 'provides = ["memory"]\n[tools.remember]\nrun = ["cat"]', "--replace", "memory")
    prompt = ag("chat", "say", "second").out
    asked = json.loads(next(line for line in prompt.splitlines() if line.startswith("{")))
    assert asked == {"id": "message#3", "text": "second", "user": "user", "session": "main"}
    assert "user: first\nassistant: Hi." in prompt
    assert "They said" not in prompt


def test_each_tool_says_whether_it_is_repeatable():
    manifests = [tomllib.loads((pack / "pack.toml").read_text()) for pack in PACKS]
    tools = {name: tool["once"] for manifest in manifests for name, tool in manifest.get("tools", {}).items()}
    assert {name for name, once in tools.items() if once} == {"deliver", "run_command"}
