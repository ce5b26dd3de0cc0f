"""`calls`, `diff --calls`, `fork --answer`, and the calls in `stats` and `explain`."""

import json
import shutil
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.cli import ROOT, TIMEOUT_S, created, event, ndjson
from support.inprocess import call
from support.models import Reply
from support.recorded import effects, script, warnings_in

WEATHER = """
    active-graph call --name first -- sh -c 'echo first >>effects'
    active-graph call --name flaky -- sh -c 'echo flaky >>effects; test -e fixed' || echo "no luck"
    weather=$(active-graph call --name weather -- echo sunny)
    active-graph llm --model m --via 'tr a-z A-Z' "the day is $weather and long"
"""


def rows(ag, *options):
    return [(row["name"], row["outcome"]) for row in ag("calls", *options).lines]


def seq_of(ag, name, run="last"):
    return next(row["seq"] for row in ag("calls", "--run", run).lines if row["name"] == name)


def answered(ag, name, text, *options):
    return ag("fork", "last", "--answer", f"{seq_of(ag, name)}={text}", *options).json


def test_a_fork_goes_on_from_another_answer_by_the_same_path(ag):
    ag("exec", "--key", "k", "--", "sh", "-c", WEATHER)
    parent = ag("runs").json["run"]
    (ag.cwd / "fixed").touch()
    fork = answered(ag, "weather", "stormy", "--take-key")
    assert ag("exec", "--key", "k", "--", "sh", "-c", WEATHER).out == "no luck\nTHE DAY IS STORMY AND LONG\n"
    assert (effects(ag), ag("show", "key:k").json["run"]) == (["first", "flaky"], fork["run"])
    diff = ag("diff", "--calls", parent, "key:k").json
    assert (diff["same"], diff["parted_at"], diff["totals"]["b"]["calls"]) == (2, {"a": 6, "b": 6}, 4)
    assert [(row["name"], row["request"]) for row in diff["calls"]] == [
        ("weather", None),
        ("m", "... : the day is [-sunny-]{+stormy+} and long"),
    ]
    ag("export", "--run", "key:k", "-o", "fork.jsonl")
    ag("check", "fork.jsonl", "--", "sh", "-c", WEATHER)


def test_the_calls_that_ran_beside_it_are_kept_with_what_they_wrote(ag):
    text = """
        active-graph call --name slow -- sh -c 'touch began; until test -e go; do sleep 0.02; done; echo slow >>effects
          active-graph emit --type object.created --payload "{\\"kind\\":\\"a\\"}"; seq 400000' >/dev/null &
        until test -e began; do sleep 0.02; done
        active-graph call --name quick -- echo one >quick; touch go; wait
        active-graph call --name then -- echo "$(cat quick)"
    """
    ag("exec", "--", "sh", "-c", text)
    fork = answered(ag, "quick", "two")
    resumed = ag.shell(fork["resume"])
    assert (resumed.out, resumed.err, effects(ag), fork["kept"]) == ("two\n", "", ["slow"], [2])
    assert list(ag.objects("--run", "last")) == ["a#1"]
    ag("verify", "--run", "last")


def test_a_call_around_it_runs_again_and_a_killed_one_can_be_answered(ag):
    text = "active-graph call --name outer -- sh -c 'echo got $(active-graph call --name inner -- echo a)'"
    ag("exec", "--", "sh", "-c", text)
    resume = answered(ag, "inner", "b")["resume"]
    assert "--like-parent" not in ag.shell(resume, status=8).err
    ag("settle", "--run", "last", 2, "--retry")
    assert ag.shell(resume).out == "got b\n"
    ag("exec", "--", "active-graph", "call", "--name", "dies", "--", "sh", "-c", "kill -9 $PPID", status=137)
    (ag.cwd / "bytes").write_bytes(data := b"\xff\0" * 700_000)
    assert ag.shell(answered(ag, "dies", "@bytes")["resume"] + " | wc -c").out.strip() == str(len(data))


def test_a_bad_answer_makes_no_fork(ag, run):
    (ag.cwd / "schema").write_text('{"type":"integer"}')
    ag("llm", "--model", "m", "--via", "echo 1", "--schema", "schema", "count")
    ag.emit("tool.requested", {"name": "t"})
    for words, reason in {
        ("--answer", "2=many"): "does not fit the schema",
        ("--answer", "1=a"): "is no call",
        ("--answer", "99=a"): "is no call",
        ("--answer", "4=a"): "emitted or imported",
        ("--answer", "2=@none"): "cannot open none",
        ("--answer", "stormy"): "such as 4=stormy",
        ("1", "--answer", "2=1"): "either SEQ or --answer",
        ("--answer", "2=1", "--take-key"): "no key to take",
        (): "SEQ is missing",
    }.items():
        assert reason in ag("fork", run, *words, status=2).message
    assert len(ag("runs").lines) == 1
    fork = ag("fork", run, "--answer", "3=7").json["run"]
    assert ag("llm", "--run", fork, "--model", "m", "--offline", "--schema", "schema", "count").out == "7\n"


def test_a_function_is_served_the_answer_as_its_type(ag):
    text = """
        from dataclasses import dataclass
        from activegraph_cli import step
        @dataclass
        class Sum:
            n: int
        @step
        def word() -> str:
            return "a"
        @step(once=False)
        def add() -> Sum:
            return Sum(1)
        print(repr(word()), add())
    """
    ag("exec", "--", *script(ag, text))
    assert ag.shell(answered(ag, "add", '{"n":5}')["resume"]).out == "'a' Sum(n=5)\n"
    assert ag.shell(answered(ag, "word", "42")["resume"]).out == "'42' Sum(n=1)\n"


@pytest.mark.parametrize("mode", ["whole", "stream"])
@pytest.mark.parametrize("sdk", ["openai", "anthropic", "openai_agents"])
def test_a_models_answer_is_replaced_through_the_gateway(ag, model, sdk, mode):
    shutil.copytree(ROOT / "tests" / "sdk_agents", ag.cwd, dirs_exist_ok=True)
    long = "Refunded,\nwith a note. " + "Sorry. " * 60
    model.queue(Reply("One moment.", calls=[("look_up", {"order": "A1"})]), long)
    model.default = lambda _: "Done."
    ag("exec", "--gateway", "--", sys.executable, f"on_{sdk}.py", mode)
    parent, (first, _, last) = ag("runs").json["run"], ag("calls").lines
    assert first["glimpse"].replace(": ", ":") == 'Refund A1 → One moment. look_up({"order":"A1"})'
    whole = ag("calls", last["seq"]).json
    # Anthropic's tool runner leaves the earlier turns with the provider.
    first_sent = "paid with card" if sdk == "anthropic" else "Refund orders within thirty days."
    assert whole["messages"][0]["text"].startswith(first_sent)
    assert (whole["messages"][-1]["role"], whole["answer"]) == ("tool", long)
    assert f"--- answer\n{long}" in ag("calls", last["seq"], "--format", "text").out
    assert long in [item["payload"].get("text") for item in ag("recall", "--run", parent, "sorry").lines]
    refund = {
        "role": "assistant",
        "content": "No.",
        "tool_calls": [{"name": "refund", "args": {"order": "B2", "cents": 1}}],
    }
    fork = ag("fork", parent, "--answer", f"{first['seq']}={json.dumps(refund)}")
    assert len(fork.warnings) == (sdk == "anthropic")
    assert ag.shell(fork.json["resume"]).out == "Done.\n"
    assert (effects(ag), len(model.requests)) == (["look_up A1", "refund B2 1"], 3)
    assert "{+No" in ag("diff", "--calls", parent, "last").json["calls"][0]["answer"]


def test_an_answer_by_hand_that_cannot_be_served_gets_a_warning(ag):
    ag("exec", "--", "active-graph", "call", "--name", "t", "--", "false", status=1)
    parent, good = ag("runs").json["run"], {"name": "t", "exit": 0, "stdout": "x"}
    for seq, payload, cause, fault in (
        (2, good, 2, None),
        (2, good, 0, "lacks --caused-by 2"),
        (2, {"name": "t", "output": "x"}, 2, "lacks exit and stdout"),
        (3, good, 2, "has its response at seq 3"),
        (3, {"name": "of my own"}, 0, None),
    ):
        for emitted in (
            ag.emit("tool.responded", payload, "--run", ag.fork(parent, seq), "--caused-by", cause),
            ag.batch(event("tool.responded", payload, caused_by=cause), run=ag.fork(parent, seq)),
        ):
            assert [fault in warning and "--answer 2=" in warning for warning in warnings_in(emitted)] == [True] * bool(
                fault
            )


def test_diff_pairs_calls_by_content_under_the_runs_masks(ag):
    for words in ("a b c-1 d", "a new b c-2 e"):
        text = f"for w in {words}; do active-graph call --name t -- echo word $w $w; done"
        ag("exec", "--key", words[2], "--mask", "c-[0-9]", "--", "sh", "-c", text)
    diff = ag("diff", "--calls", "key:b", "key:n").json
    assert (diff["same"], sorted(row["change"] for row in diff["calls"])) == (3, ["added", "changed"])
    assert ag("diff", "--calls", "last", "last").json["parted_at"] is None


def test_follow_prints_each_call_as_it_ends(ag, run):
    ag("call", "--name", "before", "--", "true")
    following = ag.spawn("calls", "--follow")
    assert json.loads(following.stdout.readline())["name"] == "before"
    ag("call", "--name", "fails", "--", "false", status=1)
    assert json.loads(following.stdout.readline())["outcome"] == "failed"
    ag("call", "--name", "dies", "--", "sh", "-c", "kill -9 $PPID", status=-9)
    assert json.loads(following.stdout.readline())["outcome"] == "unanswered"
    ag("run-end")
    assert following.communicate(timeout=TIMEOUT_S) == (b"", b"")


def figures(listed):
    return {row.get("model") or row["tool"]: (row["n"], row["calls"], row["failed"]) for row in listed}


@pytest.mark.parametrize("place", ["sqlite", "sealed", "postgres"])
def test_a_call_counts_once_and_tokens_need_no_total(ag, store, place, request):
    if place == "postgres":
        ag.env["AG_URL"] = request.getfixturevalue("postgres").new_store()
    ag.env["AG_RUN"] = ag.start()
    ag("call", "--name", "t", "--ok-exit", "1", "--", "false", status=1)
    ag("call", "--name", "t", "--", "sh", "-c", "seq 999; exit 2", status=2)
    ag.batch(
        event(
            "llm.responded", {"model": "m", "error": None}, ctx={"usage": {"input_tokens": 25, "output_tokens": 100}}
        ),
        event("llm.responded", {"model": "m"}, ctx={"usage": {"total_tokens": 5}, "estimated_cost_usd": 0}),
        event("llm.responded", {"model": "m", "error": {"message": "busy\0"}}, ctx={"usage": {"prompt_tokens": 1}}),
    )
    assert rows(ag, "--failed") == [("t", "failed"), ("m", "failed")]
    if place == "sealed":
        ag("run-end")
        store.run(fill=True)
        assert ag("maintain").json["sealed"]
        ag.sql("ag-catalog.db", "DELETE FROM seg_stats WHERE key = 'failed' OR dim LIKE '%.failed'")
        ag("maintain")
    else:
        assert [ag("insights").json[name] for name in ("calls", "failed", "unpriced", "tokens")] == [5, 2, 1, 131]
    stats = ag("stats").json
    found = figures(stats["tools"] + stats["models"])
    assert (found["t"], found["m"]) == ((4, 2, 1), (3, 3, 1))


KINDS = st.lists(st.sampled_from(["linked", "hashed", "next", "lone", "open", "late", "failed", "gap"]), max_size=12)


@given(KINDS, st.booleans())
def test_any_mix_of_emitted_calls_is_listed_once_each(tmp_path_factory, kinds, is_long):
    """A long gap puts a checkpoint or the end of a page between a request and its response."""
    folder = tmp_path_factory.getbasetemp() / "emitted"
    run, expected, late = call(folder, "run-start").json["run"], [], []

    def batch(*lines):
        return call(folder, "emit-batch", "--run", run, stdin=ndjson(lines), AG_SYNC="normal").json["last_seq"]

    for n, kind in enumerate(kinds):
        request, response = event("tool.requested", {"name": f"t{n}"}), event("tool.responded", {"name": f"t{n}"})
        if kind == "gap":
            batch(*[event("x.a")] * (500 if is_long else 1))
            call(folder, "show", run)
            continue
        expected.append((f"t{n}", {"open": "unanswered", "failed": "failed"}.get(kind, "ok")))
        seq = batch(event("x.a"), response if kind == "lone" else request)
        if kind == "hashed":
            digest = call(folder, "events", "--run", run, "--since", seq - 1).json["hash"]
            late.append(response | {"ctx": {"request_hash": digest}})
        late += [response | {"caused_by": seq}] * (kind == "late")
        if kind in ("linked", "failed", "next"):
            payload = response["payload"] | {"exit": int(kind == "failed")}
            batch(event("tool.responded", payload, caused_by=None if kind == "next" else seq))
    batch(event("x.a"), *late)
    listed = call(folder, "calls", "--run", run).lines
    assert [(row["name"], row["outcome"]) for row in listed] == expected
    assert call(folder, "calls", "--run", run, "--failed").lines == [row for row in listed if row["outcome"] != "ok"]
    assert call(folder, "show", run).json["calls"] == len(expected)


def test_explain_leads_to_the_calls_behind_an_object(ag, run):
    body = f"active-graph call --name inner -- true; echo '{json.dumps(created('b'))}'"
    ag("behavior-add", "--name", "b", "--on", "x.go", "--", "sh", "-c", body)
    ag("call", "--name", "unrelated", "--", "true")
    ag.batch(created("a"))
    ag("call", "--name", "before", "--", "true")
    ag.batch(created("a"), event("x.go", caused_by=6))
    ag("react")
    found = [[(c["name"], c["link"]) for c in ag("explain", "--obj", name).json["calls"]] for name in ("a#2", "b#1")]
    assert found == [[("before", "before")], [("before", "cause"), ("inner", "firing")]]
