"""`check`."""

import json
from xml.etree import ElementTree

import pytest
from support.agents import PRELUDE, behavior, ran, say, script
from support.cli import created, event, ndjson, until, updated

AGENT = 'note "$(ask a)"; note "$(ask b x)"; note "$(ask a)"'
# With --write, a tool that is really run shows in `ran`.
UPDATE = ("--update", "--only", "*", "--write")


def record(ag, *agents):
    """Each script is an attempt, and the last succeeds."""
    for n, agent in enumerate(agents, 1):
        ag(
            "exec",
            *(("--run", "last", "--no-strict") if n > 1 else ("--key", "k")),
            *script(agent),
            status=0 if n == len(agents) else None,
        )
    return exported(ag, ag("runs").json["run"])


def exported(ag, run):
    (path := ag.cwd / "run.jsonl").write_text(ag("export", "--run", run).out)
    (ag.cwd / "ran").unlink(missing_ok=True)
    return path


def divergence(ag, *words):
    done = ag("check", "run.jsonl", *words, status=7)
    found = done.json["files"][0]["divergence"]
    assert f"seq {found['seq']}: {found['kind']}" in done.message
    return found


def feeds_clean(ag):
    """Without a script there is no difference. That no code ran is told only then."""
    done = ag("check", "run.jsonl", status=None)
    return done.status == 0 or "no code ran" in done.message


def side_by_side(items):
    """A script that gives each item to `one`, four at a time, while one call lasts.

    Without that call, workers that happen to keep in step leave nothing in the log to show that all items overlapped.
    """
    return f"""within 'touch begun; until [ -e ended ]; do sleep 0.05; done' &
    until [ -e begun ]; do sleep 0.05; done
    {items} | xargs -n1 -P4 bash one; touch ended; wait"""


def test_the_same_script_checks_clean_offline_and_changes_no_store(ag):
    record(ag, AGENT)
    assert ag("check", "run.jsonl", "run.jsonl", "--dir", "none", "--write", *script(AGENT)).json["ok"]
    assert "no code ran" in ag("check", "--write", "run.jsonl", status=2).message
    assert (ran(ag), len(ag("runs").lines), (ag.cwd / "none").exists()) == ([], 1, False)


@pytest.mark.parametrize(
    ("agent", "expected"),
    [
        (AGENT.rpartition(";")[0], {"seq": 8, "kind": "missing", "type": "tool.requested", "actual": None}),
        (AGENT + "; ask a", {"seq": 11, "kind": "extra", "type": "tool.requested", "expected": None}),
        (AGENT.replace("b x", "b y"), {"seq": 5, "path": "$.argv[4]", "expected": "x", "actual": "y"}),
        (
            AGENT.replace("x)", "x)!"),
            {"seq": 7, "kind": "changed", "path": "$.data", "expected": "b 1", "actual": "b 1!"},
        ),
        ("note first; " + AGENT, {"seq": 2, "kind": "extra", "type": "object.created"}),
        ('B=$(ask b x); note "$(ask a)"; note "$B"; note "$(ask a)"', {"seq": 2, "kind": "moved"}),
        (AGENT + "; exit 3", {"kind": "failed", "path": "exit", "expected": 0, "actual": 3}),
    ],
)
def test_a_change_is_named(ag, agent, expected):
    record(ag, AGENT)
    assert divergence(ag, *script(agent)).items() >= expected.items()
    assert ran(ag) == []


def test_times_key_order_and_ignored_paths_do_not_count(ag):
    emit = (
        "active-graph emit --type x.a --payload '{\"a\":1,\"at\":[{\"t\":'$RANDOM$$'}]}' --ctx '{\"n\":'$$'}'; ask a $$"
    )
    record(ag, emit)
    assert divergence(ag, *script(emit))["path"] == "$.at[0].t"
    reordered = emit.replace('"a":1,', "").replace("]}'", '],"a":1.0}\'')
    assert ag("check", "run.jsonl", "--ignore", "$.at[*].t", "--ignore", "payload.argv[4]", *script(reordered)).json[
        "ok"
    ]


@pytest.mark.parametrize(
    "agent",
    [
        "SEQ=$(note one | cut -d, -f2 | tr -dc 0-9); ask flaky; note $(note two | cut -d, -f2 | tr -dc 0-9)$SEQ",
        "note one; ask flaky || { note sorry; exit 1; }; note two",
        'for n in a flaky b; do if A=$(ask $n); then note "$A"; else failed=1; fi; done; exit ${failed-0}',
        "ask flaky || ask flaky; ask never || true",
    ],
    ids=["seqs", "apology", "carries on", "retries"],
)
def test_a_resumed_run_checks_clean(ag, agent):
    (ag.cwd / "broken.never").touch()
    record(ag, f"touch broken.flaky; {agent}", f"rm broken.flaky; {agent}")
    assert ag("check", "run.jsonl", *script(agent)).json["ok"]
    assert feeds_clean(ag)


def test_a_failure_that_no_later_attempt_ran_again_is_served(ag):
    agent = 'touch broken.a; ask a || note "status $?"; rm broken.a; ask a'
    record(ag, agent)
    assert ag("check", "run.jsonl", *script(agent)).json["ok"]


def test_steps_that_ran_side_by_side_may_come_in_any_order(ag):
    one = """id=$(note "$(ask q$0)" | cut -d\\" -f14)
    active-graph emit --type object.updated --payload "{\\"id\\":\\"$id\\",\\"patch\\":{\\"n\\":$0}}" """
    (ag.cwd / "one").write_text(one.replace("$0", "$1"))
    record(ag, side_by_side("seq 8"))
    assert ag("graph", "--run", ag("runs").json["run"]).lines[0]["version"] == 2
    assert ag("check", "run.jsonl", *script(side_by_side("seq 8 -1 1"))).json["ok"]


def test_so_may_an_item_of_the_same_loop_that_ran_alone_and_no_other_step(ag):
    meet = "touch $0.here; until [ -e a.here -a -e b.here ]; do sleep 0.05; done"
    item = f"item() {{ active-graph call --name item -- sh -c '{meet}' $1; }}; "
    record(ag, item + "item a & item b; wait; item c; ask last")
    assert ag("check", "run.jsonl", *script(item + "item c; item b & item a; wait; ask last")).json["ok"]
    assert divergence(ag, *script(item + "item a & item b; wait; ask last; item c"))["kind"] == "moved"


def test_a_script_that_was_recorded_without_exec_checks_too(ag, run):
    ag.shell(PRELUDE + AGENT)
    exported(ag, run)
    assert ag("check", "run.jsonl", *script(AGENT)).json["ok"]


@pytest.fixture
def reacted(ag, run):
    behavior(ag, "judge", "ask a >&2; " + say('{"answer":"yes"}'), "--on", "object.created", "--match", "(q:question)")
    behavior(ag, "after", say("{}").replace("x.said", "x.heard"), "--on", "x.said")
    ag.batch(created("question"), event("x.other"))
    ag("react", "--once")
    ag("frame-open")
    ag.batch(created("question"), event("x.reply", caused_by=7))
    ag("react")
    return exported(ag, run)


def test_without_a_script_todays_behaviours_meet_the_recorded_inputs(ag, reacted):
    assert ag("check", "--write", "run.jsonl").json["ok"]
    assert divergence(ag, "--dir", "none").items() >= {"seq": 4, "kind": "missing", "behavior": "judge"}.items()
    subscription = ("--on", "object.created", "--match", "(q:question)")
    behavior(ag, "judge", "ask a >&2; " + say('{"answer":"no"}'), *subscription)
    flipped = {"seq": 7, "behavior": "judge", "path": "$.answer", "expected": "yes", "actual": "no", "line": 10}
    assert divergence(ag).items() >= flipped.items()
    behavior(ag, "judge", "ask a >&2; echo oops >&2; exit 1", *subscription)
    assert "oops" in divergence(ag)["error"]
    behavior(ag, "judge", "ask a >&2; " + say('{"answer":"yes"}'), *subscription)
    behavior(ag, "zeal", "true", "--on", "x.other")
    assert divergence(ag).items() >= {"kind": "extra", "behavior": "zeal"}.items()
    assert ran(ag) == []


def test_a_firing_that_was_cut_short_or_retried_checks_clean(ag, run):
    behavior(ag, "b", "ask a >&2; [ -e go ] || exec sleep 100; ask flaky >&2; " + say("{}"))
    behavior(ag, "keyed", """echo '{"type":"x.key","payload":'$(cut -d, -f1)'}}'""", "--on", "x.said")
    ag.emit("x.go")
    reactor = ag.spawn("react")
    until(lambda: ag.events("--type", "tool.responded"))
    reactor.terminate()
    reactor.wait()
    ag.shell("touch go broken.flaky; active-graph react; rm broken.flaky; active-graph react --retry-failed --strict")
    exported(ag, run)
    assert ag("check", "run.jsonl").json["ok"]


def test_update_makes_only_new_calls_and_leaves_the_other_lines(ag):
    path = record(ag, AGENT)
    before = path.read_text()
    assert "updated" not in ag("check", "--write", path, "--update", *script(AGENT)).json["files"][0]
    longer = AGENT.replace("; ", "; ask new; ", 1)
    assert "not updated" in ag("check", "--write", path, *UPDATE, *script(longer + "; false"), status=1).message
    assert path.read_text() == before
    assert ag("check", "--write", path, *UPDATE, *script(longer)).json["files"][0]["updated"]
    assert ran(ag) == ["new", "new"]
    header, *_, closing = before.splitlines()  # the header has what the script prints
    assert set(before.splitlines()) - set(path.read_text().splitlines()) == {header, closing}
    assert ag("check", path, *script(longer)).json["ok"]


def test_update_follows_a_behaviour_that_now_takes_an_inputs_id(ag, reacted):
    made = """echo '{"type":"object.created","payload":{"kind":"question","data":1}}'"""
    behavior(ag, "more", made, "--on", "x.other")
    ag("check", reacted, *UPDATE)
    assert ag("check", reacted).json["ok"]
    assert ag.objects("--run", ag("import", reacted).json["run"]) == {
        "question#1": {},
        "question#2": 1,
        "question#3": {},
    }


def test_junit_and_annotations_keep_hostile_text_as_text(ag):
    record(ag, "note plain")
    (ag.cwd / "cut, <b>.jsonl").write_text("")
    words = ("run.jsonl", "cut, <b>.jsonl", "--junit", "out.xml", *script(r"note '</a>&%\n::x\u001b'"))
    done = ag("check", *words, env={"GITHUB_ACTIONS": "true"}, status=2)
    first, second, _ = done.out.splitlines()
    assert first.startswith("::error file=run.jsonl,line=3,title=active-graph check::seq 2: changed")
    assert "&%25" in first
    assert second.startswith("::error file=cut%2C <b>.jsonl,line=1,")
    suite = ElementTree.parse(ag.cwd / "out.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures"), suite.get("errors")) == ("2", "1", "1")
    assert "</a>&" in suite.find("testcase/failure").get("message")


def is_clean(ag, agent):
    """With the script and without, and an update finds nothing to do."""
    for words in (script(agent), (*UPDATE, *script(agent))):
        assert "updated" not in ag("check", "run.jsonl", "--write", *words).json["files"][0]
    assert feeds_clean(ag)
    return ran(ag) == []


def test_steps_after_a_tolerated_failure_still_count(ag):
    agent = "ask flaky || failed=1; note one; ask a; note two; exit ${failed-0}"
    record(ag, f"touch broken.flaky; {agent}", f"rm broken.flaky; {agent}")
    assert is_clean(ag, agent)
    for step in ("note one;", "ask a;"):
        assert divergence(ag, *script(agent.replace(step, "")))["kind"] == "missing"


@pytest.mark.parametrize(
    "agent",
    [
        "trap 'note sorry; ask b' ERR; note one; test -e go; ask a $(note two | cut -d, -f2,5)",
        "trap 'note sorry' ERR; note one; test -e go; note two; ask a $(active-graph graph | wc -l)",
        "trap 'note sorry' ERR; note one; test -e go; note two; active-graph react",
        "trap 'note sorry; active-graph react' ERR; note one; test -e go; note two; active-graph run-end",
        "test ! -e go || note first; note one; ask a; test -e go",
        "touch broken.a; ask a || { note again; rm broken.a; ask a; }; test -e go",
        "FRESH=1 ask a; ask a; note one; test -e go",
    ],
    ids=["seqs and ids", "reads", "firings", "trap reacts", "new first step", "retried", "fresh"],
)
def test_the_last_attempt_is_the_one_that_is_checked(ag, agent):
    behavior(ag, "b", say("{}"), "--on", "object.created")
    record(ag, agent, f"touch go; {agent}")
    assert ag("check", "--write", "run.jsonl", *script(agent)).json["ok"]
    assert feeds_clean(ag)
    assert ran(ag) == []
    longer = f"note new; {agent}"
    assert ag("check", "run.jsonl", *UPDATE, *script(longer)).json["files"][0]["updated"]
    assert ag("check", "run.jsonl", *script(longer)).json["ok"]


def test_emits_that_hold_the_time_may_be_left_by_an_earlier_attempt(ag):
    agent = """for n in 1 2; do active-graph emit --type x.at --payload '{"t":'$$$n'}'; note $n; done; test -e go"""
    record(ag, agent, f"touch go; {agent}")
    assert ag("check", "run.jsonl", "--ignore", "$.t", *script(agent)).json["ok"]
    assert divergence(ag, "--ignore", "$.t", *script(agent.replace("1 2", "1")))["kind"] == "missing"


def test_a_trap_does_not_excuse_a_change_of_order(ag):
    agent = "trap 'note sorry' ERR; note one; ask flaky; note two"
    record(ag, f"touch broken.flaky; {agent}", f"rm broken.flaky; {agent}")
    assert divergence(ag, *script("note two; ask flaky; note one"))["kind"] == "moved"


@pytest.mark.parametrize("attempts", [1, 2])
def test_what_a_calls_command_wrote_is_served_with_it(ag, attempts):
    agent = """within 'note one; ask a; within "note deep"; ask flaky' > /dev/null
    ask a $(note one | cut -d, -f2,5) $(active-graph graph | wc -l)"""
    record(ag, *[f"touch broken.flaky; {agent}", f"rm -f broken.flaky; {agent}"][-attempts:])
    assert ag("check", "--write", "run.jsonl", *script(agent)).json["ok"]
    assert feeds_clean(ag)
    assert divergence(ag, *script("true"))["type"] == "tool.requested"
    longer = f"ask new; {agent}"
    ag("check", "--write", "run.jsonl", *UPDATE, *script(longer))
    assert ran(ag) == ["new", "a"]
    (ag.cwd / "ran").unlink()
    assert is_clean(ag, longer)
    assert list(ag.objects("--run", ag("import", "run.jsonl").json["run"]).values()) == ["one", "deep", "one"]


def test_so_it_is_in_a_firing_and_without_exec(ag, run):
    behavior(ag, "b", "within 'note inner; ask a' >&2; note outer")
    agent = """within "active-graph emit --type x.go --payload '{}'"; active-graph react --strict"""
    ag.shell(PRELUDE + agent)
    exported(ag, run)
    assert is_clean(ag, agent)


def test_a_script_may_fail_only_where_the_recorded_one_did(ag, run):
    ag.shell(PRELUDE + "note one")
    exported(ag, run)
    assert divergence(ag, *script("note one; exit 3")).items() >= {"kind": "failed", "actual": 3}.items()
    ag.shell(PRELUDE + "touch broken.a; ask a", status=1)
    exported(ag, run)
    assert ag("check", "run.jsonl", *script("note one; ask a")).json["ok"]
    assert divergence(ag, *script("note one; ask a || ./missing"))["actual"] == 127
    ag("run-end", "--status", "failed")
    exported(ag, run)
    assert ag("check", "run.jsonl", *script("note one; ask a || exit 3")).json["ok"]


def test_a_crash_after_the_script_ended_its_run_is_noticed(ag):
    record(ag, "active-graph run-end")
    assert divergence(ag, *script("active-graph run-end; exit 3"))["kind"] == "failed"


def test_creations_get_their_recorded_ids_in_any_order(ag):
    (ag.cwd / "one").write_text("""ask a "$(note q$1 | cut -d, -f5)" $1""")
    record(ag, side_by_side("seq 8"))
    assert is_clean(ag, side_by_side("seq 8 -1 1"))


def test_a_recorded_id_is_not_given_twice(ag):
    record(ag, "note one; note two")
    batch = ndjson(event("object.created", {"kind": "note", "data": data}) for data in ("new", "one", "two"))
    for agent in ("note new; note one; note two", f"echo '{batch}' | active-graph emit-batch"):
        (path := ag.cwd / "copy.jsonl").write_text((ag.cwd / "run.jsonl").read_text())
        ag("check", path, *UPDATE, *script(agent))
        assert list(ag.objects("--run", ag("import", path).json["run"]).values()) == ["new", "one", "two"]


def test_events_may_mention_their_run(ag):
    behavior(ag, "b", 'note "by $AG_RUN"')
    agent = (
        """note "in $AG_RUN"; ask a "out/$AG_RUN"; active-graph emit --type x.go --payload '{}'; active-graph react"""
    )
    path = record(ag, agent)
    assert is_clean(ag, agent)
    ag("check", path, "--update", *script(f"note new; {agent}"))
    assert is_clean(ag, f"note new; {agent}")
    *lines, closing = path.read_text().splitlines()
    path.write_text("\n".join([*lines, closing.replace('"run":"r1', '"run":"r2')]))
    assert "altered" in ag("check", path, status=2).message


def test_long_stretches_of_inputs_keep_their_links_when_todays_behaviour_takes_one_of_their_ids(ag, run):
    def behave(kind):
        line = json.dumps(created(kind))
        ag("behavior-add", "--name", "b", "--on", "x.go", "--", "echo", line)

    behave("note")
    ag.batch(*[created("a", {"n": n}, idem=f"k{n}") for n in range(50)], event("x.go"))
    ag("react")
    later = [created("a", {"n": n}) for n in range(50, 100)]
    ag.batch(*later, *[updated(f"a#{n}", {"is": n}, caused_by=n) for n in range(45, 60)], event("x.go"))
    ag("react")
    (ag.cwd / "r.jsonl").write_text(ag("export").out)
    assert ag("check", "r.jsonl").json["ok"]
    behave("a")
    assert ag("check", "r.jsonl", status=7).json["files"][0]["differences"] == 2
    ag("check", "--update", "r.jsonl")
    objects = ag("graph", "--run", ag("import", "r.jsonl").json["run"]).lines
    assert len(objects) == 102
    assert sorted((o["data"]["is"], o["data"]["n"]) for o in objects if "is" in (o["data"] or {})) == [
        (n, n - 1) for n in range(45, 60)
    ]
    assert ag("check", "r.jsonl").json["ok"]
