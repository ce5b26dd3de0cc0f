"""Loading packs, their behaviours, views, tools and commands."""

import json
import os
import shutil

import pytest
from support.cli import created, event, related, until, updated
from support.packs import behavior, load, policy, types, write_pack

ECHO = "def echo(context):\n    return {'type': 'x.saw', 'payload': dict(context) | {'settings': context.settings}}\n"


def seen(ag, *args):
    return [found["payload"] for found in ag.events("--type", "x.saw", *args)]


def test_the_scaffold_works_as_it_is_and_overwrites_nothing(ag, run):
    assert ag("pack-new", "My Notes").json["pack"] == "my-notes"
    ag("pack-new", "My Notes", status=2)
    ag("pack-load", "My Notes")
    shutil.rmtree(ag.cwd / "My Notes")
    ag.batch(created("note", {"text": "hi"}))
    ag("react", "--strict")
    assert ag.objects()["reply#1"] == {"text": "Noted: hi"}
    shutil.rmtree(ag.store / "ag-packs")
    assert ag("my-notes", "hello").json == {"greeting": "Noted"}
    for command in ("doctor", "maintain", "verify-files"):
        ag(command)


@pytest.mark.parametrize(
    ("manifest", "told"),
    [
        ("[[polices]]", "unknown key 'polices'"),
        ("verison = '1'", "pack: unknown key 'verison'"),
        (policy("deny", more="acters = []"), "policies[1]: unknown key 'acters'"),
        (policy("aproval"), "'aproval' is unknown"),
        (policy("deny", actions=["delete"]), "'delete' is unknown"),
        (policy("deny", actions=[]), "actions is empty"),
        (policy("deny", "Prompt"), "no object's kind can be 'Prompt'"),
        (policy("gates"), "gates is missing"),
        ('[gates.g]\nrun = ["true"]', "gates.g: no policy"),
        ("[kinds.a.schema]\nrequierd = []", "unknown keyword 'requierd'"),
        ("[kinds.a.schema]\ntype = 'text'", "kinds.a.schema: not a valid JSON Schema"),
        ("[kinds.a]\nschema = '../a.json'", "the pack has no file"),
        ("[settings]\nwhen = 2020-01-01", "settings.when is a date"),
        (behavior("missing"), "steps.py does not define missing"),
        (behavior("echo", "(n:note"), "behaviors.b: pattern: column"),
        (behavior("echo", more="run = ['true']"), "exactly one of"),
        (behavior("echo", more="view.dept = 1"), "behaviors.b.view: unknown key 'dept'"),
        (behavior("echo", more="after = -1"), "after must be a whole number"),
        ("[prompts.p]\ntext = '{{nte.id}}'\n[behaviors.b]\non = 'x.a'\nllm.prompt = 'p'", "nothing fills {{nte.id}}"),
        ("needs = ['absent']", "needs absent"),
        ("[pack", "not valid TOML"),
    ],
)
def test_a_mistake_in_a_pack_is_named_and_nothing_is_stored(ag, run, manifest, told):
    assert told in ag("pack-load", write_pack(ag, manifest, steps=ECHO), status=2).message
    assert types(ag) == ["run.started"]


def test_a_pack_has_only_plain_files_within_its_limit_and_is_the_same_however_it_was_saved(ag, run):
    folder = write_pack(ag, policy("deny"))
    clean, text = ag("pack-load", folder).json["hash"], (folder / "pack.toml").read_text()
    for encoding in ("utf-8-sig", "utf-16"):
        (folder / "pack.toml").write_bytes(text.replace("\n", "\r\n").encode(encoding))
        (folder / ".DS_Store").touch()
        assert ag("pack-load", folder).json["hash"] == clean
    (folder / "link").symlink_to("pack.toml")
    assert "link" in ag("pack-load", folder, status=2).message
    (folder / "link").unlink()
    with (folder / "big").open("wb") as file:
        file.truncate(1 << 40)
    assert "16 MiB" in ag("pack-load", folder, status=2).message


def test_a_secret_in_a_setting_or_a_file_is_refused(ag, run):
    secret = "correct-horse-battery"
    ag.env |= {"AG_REDACT": "TOKEN", "TOKEN": secret}
    folder = write_pack(ag, '[settings]\ntoken = ""')
    assert "TOKEN" in ag("pack-load", folder, "--set", f"token={secret}", status=2).message
    (folder / "config.py").write_text(f"KEY = {secret!r}")
    assert "config.py" in ag("pack-load", folder, status=2).message
    assert not any(secret.encode() in path.read_bytes() for path in ag.store.iterdir())


def test_a_pack_comes_from_git_at_any_ref(ag, run):
    (ag.cwd / "repo").mkdir()
    write_pack(ag, folder="repo/inner")
    commit = "git add -A && git -c user.name=t -c user.email=t@localhost commit -qm x"
    ag.shell(
        f"cd repo && git init -q && {commit} && git tag v1 && sed -i.bak s/1.0.0/2.0.0/ inner/pack.toml && {commit}"
    )
    url = (ag.cwd / "repo").as_uri()
    assert [ag("pack-load", url + end).json["version"] for end in ("#v1:inner", "#:inner")] == ["1.0.0", "2.0.0"]
    for end in ("", "#none", "#:..", "/gone"):
        ag("pack-load", url + end, status=2)


def test_settings_keep_their_types_and_a_fork_swaps_a_pack(ag, run):
    manifest = "[settings]\nlimit = 3\nword = 'a'\n" + behavior("echo")
    assert "limt" in ag("pack-load", write_pack(ag, manifest, steps=ECHO), "--set", "limt=1", status=2).message
    ag("pack-load", "guard", "--set", "limit=many", status=2)
    ag("pack-load", "guard", "--set", "word=7")
    ag.batch(created("note"))
    fork, other = ag.fork(run, 3), ag.fork(run, 3)
    ag("pack-load", "--run", fork, "guard", "--set", "limit=9")
    assert load(ag, "", "--run", other, "--replace", "guard", name="new")["unloaded"] == ["guard"]
    for each in (run, fork, other):
        ag("react", "--run", each)
    assert [[saw["settings"] for saw in seen(ag, "--run", each)] for each in (run, fork, other)] == [
        [{"limit": 3, "word": "7"}],
        [{"limit": 9, "word": "7"}],
        [],
    ]
    assert ag("diff", run, fork).json["packs"]["changed"][0]["to"]["settings"]["limit"] == 9
    swapped = ag("diff", run, other).json["packs"]
    assert (swapped["removed"][0]["pack"], swapped["added"][0]["pack"]) == ("guard", "new")


def test_a_needed_pack_can_be_swapped_and_not_taken_away(ag, run):
    load(ag, name="first", head="provides = ['store']")
    load(ag, name="user", head="needs = ['store']")
    assert "user needs store" in ag("pack-unload", "first", status=2).message
    second = write_pack(ag, name="second", head="provides = ['store']")
    ag("pack-load", second, status=2)
    ag("pack-load", second, "--replace", "first")
    assert [pack["pack"] for pack in ag("packs").lines] == ["user", "second"]
    ag("pack-unload", "user")
    assert [pack["pack"] for pack in ag("packs").lines] == ["second"]


def test_an_argv_body_and_a_command_find_the_packs_files(ag, run):
    body = "import json, sys; print(json.dumps({'type': 'x.saw', 'payload': json.load(sys.stdin)}))"
    manifest = """
        [prompts.p]
        text = "hello"
        [[behaviors]]
        name = "b"
        on = "x.go"
        run = ["python", "body.py"]
        [commands.say]
        run = ["python", "say.py"]
        needs_run = true
    """
    load(ag, manifest, body=body, say="import os, sys; print(sys.argv[1:], os.environ['AG_RUN']); sys.exit(9)")
    ag.emit("x.go")
    ag("react", "--strict")
    assert (seen(ag)[0]["prompts"], seen(ag)[0]["run"]) == ({"p": "hello"}, run)
    assert ag("guard", "say", "a b", "--run", run, "-x", env={"AG_RUN": ""}, status=9).out == f"['a b', '-x'] {run}\n"
    assert "has not loaded" in ag("guard", "say", "--run", ag.start(), status=2).message
    assert ag("guard", "sya", status=2).error["hint"] == "did you mean say?"


@pytest.mark.parametrize(
    ("statement", "told"),
    [
        ("return {'type': 'x.a', 'payload': {'tags': {1}}}", "events[0].payload.tags is a set"),
        ("yield {'type': 'x.a', 'payload': {'n': [float('nan')]}}", "events[0].payload.n[0] is NaN"),
        ("return 5", "it returned a int"),
        ("print('noise'); raise ValueError('no good')", "ValueError: no good (steps.py, line 3): noise"),
        ("__import__('os')._exit(3)", "its worker exited 3"),
        ("raise SystemExit", "SystemExit"),
        ("__import__('time').sleep(60)", "timed out"),
    ],
)
def test_a_function_that_goes_wrong_fails_alone(ag, run, statement, told):
    steps = f"def f(context):\n    if context['bind']['n']['data']:\n        {statement}\n"
    load(ag, behavior("f", more="timeout_s = 3"), steps=steps)
    ag.batch(*[created("note")] * 5, created("note", {"bad": True}), *[created("note")] * 5)
    result = ag("react")
    assert (result.json["fired"], result.json["failed"]) == (11, 1)
    assert told in result.warnings[0]


MIXED = """
import os, subprocess
def f(context):
    note = context["bind"]["n"]
    n = note["data"]["n"]
    with open("ran", "a") as file:
        print(n, os.getpid(), file=file)
    if n % 50 == 20:
        assert len(context.store.graph(context.run, kind="copy")) == n - n // 50
    if n % 50 == 30:
        subprocess.run(["active-graph", "emit", "--type", "x.direct", "--payload", "{}"], check=True)
    if n % 50 == 40:
        yield {"type": "object.removed", "payload": {"id": f"note#{n + 2}"}}
    if n % 50 == 10:
        yield {"type": "object.updated", "payload": {"id": f"note#{n + 2}", "patch": {"told": n}}}
    yield {"type": "object.created", "payload": {"kind": "copy", "data": note["data"]}, "as": "c"}
    yield {"type": "relation.created", "payload": {"src": "$c", "kind": "of", "dst": note["id"]}}
"""


def test_quick_functions_share_a_worker_and_each_sees_all_before_it(ag, run):
    load(ag, behavior("f"), steps=MIXED)
    ag.batch(*(created("note", {"n": n}) for n in range(200)))
    assert ag("react", "--strict").json["fired"] == 196
    kept = [n for n in range(200) if n % 50 != 41]
    ran = [line.split() for line in (ag.cwd / "ran").read_text().splitlines()]
    assert ([int(n) for n, _ in ran], len({pid for _, pid in ran})) == (kept, 1)
    assert list(ag.objects("--kind", "copy").values()) == [
        {"n": n} | ({"told": n - 1} if n % 50 == 11 else {}) for n in kept
    ]
    started = 0
    for found in ag.events("--since", 202):
        started = found["seq"] if found["type"] == "behavior.started" else started
        assert found["caused_by"] == started or found["seq"] == started
    (ag.cwd / "run.jsonl").write_text(ag("export").out)
    ag("check", "run.jsonl")
    assert not [name for name in os.listdir(ag.store) if name.endswith(".tmp")]


def test_among_quick_functions_each_is_refused_or_held_alone(ag, run):
    steps = "def f(c):\n    return {'type': 'object.created', 'payload': {'kind': c['bind']['n']['data']['kind']}}"
    load(ag, behavior("f") + policy("deny", "bad", ["create"]) + policy("approval", "odd", ["create"]), steps=steps)
    ag.batch(*(created("note", {"kind": {30: "bad", 90: "odd"}.get(n, "good")}) for n in range(120)))
    result = ag("react").json
    assert (result["fired"], result["failed"], result["held"], len(ag.objects("--kind", "good"))) == (120, 1, 1, 118)


def test_a_prompt_with_tools_is_recorded_and_checked_without_its_model(ag, run):
    manifest = """
        [prompts.ask]
        text = "What is {{n.data.sum}}?"
        [tools.add]
        description = "Adds numbers."
        input = { type = "array", items.type = "number" }
        function = "steps:add"
        [behaviors.b]
        on = "object.created"
        match = "(n:note)"
        [behaviors.b.llm]
        prompt = "ask"
        tools = ["add"]
        schema = { type = "array" }
        emit = [{ for_each = "answer", type = "x.saw", payload = { value = "{{item}}", text = "#{{index}}" } }]
    """
    model = """
        import json, sys
        prompt = sys.stdin.read()
        if "Result: 3" in prompt:
            print('{"answer":[3,{"a":"{{n}}"}]}')
        else:
            print(json.dumps({"tool": "add", "input": "[1,2]" if "does not fit" in prompt else "1+2"}))
    """
    folder = write_pack(ag, manifest, steps="def add(context):\n    return sum(context['input'])", model=model)
    ag("pack-load", folder)
    ag.batch(created("note", {"sum": "1+2"}))
    ag("react", "--strict", env={"AG_MODEL": "scripted", "AG_LLM_VIA": "python guard/model.py"})
    assert seen(ag) == [{"value": 3, "text": "#1"}, {"value": {"a": "{{n}}"}, "text": "#2"}]
    assert (types(ag).count("llm.responded"), types(ag).count("tool.responded")) == (3, 1)
    (ag.cwd / "run.jsonl").write_text(recording := ag("export").out)
    assert str(ag.cwd) not in recording
    ag("check", "run.jsonl")
    write_pack(ag, manifest.replace("What is", "Compute"))
    assert "Compute" in ag("check", "run.jsonl", "--pack", folder, status=7).message
    ag("check", "run.jsonl", "--pack", folder, "--update", env={"AG_LLM_VIA": "python guard/model.py"})
    assert "packs" not in ag("check", "run.jsonl", "--pack", folder).json["files"][0]


def test_a_body_gets_the_view_that_the_command_prints(ag, run):
    load(ag, behavior("echo", more="view = { depth = 2, kinds = ['b', 'c'], recent = 2 }"), steps=ECHO)
    chain = ["note#1", "a#1", "b#1", "c#1"]
    ag.batch(*(created(node[:-2]) for node in chain), *map(related, chain[1:], "eee", chain), event("tool.requested"))
    printed = ag("view", "--behavior", "guard.b", "--around", "note#1").json
    ag("react", "--strict")
    assert seen(ag)[0]["view"] == printed
    assert [node["id"] for node in printed["objects"]] == ["note#1", "b#1"]
    assert [found["payload"]["src"] for found in printed["events"]] == ["b#1", "c#1"]
    assert len(ag("view", "--around", "a#1").json["edges"]) == 2


@pytest.mark.parametrize("bound", [100, 333, 1000])
def test_a_view_keeps_to_its_bound(ag, run, bound):
    ag.batch(
        *(created("note", {"text": "é" * n}) for n in range(40)),
        *(related("note#1", "e", f"note#{n}") for n in range(2, 40)),
    )
    shown = ag("view", "--around", "note#1", "--recent", 30, "--max-bytes", bound)
    assert len(shown.out.rstrip().encode()) <= bound
    assert shown.json["truncated"]


def test_a_behaviour_waits_for_more_events_and_only_fires_if_its_match_still_holds(ag, run):
    load(ag, behavior("echo", more="after = 2\nwhere = \"n.data ->> 'done' IS NULL\""), steps=ECHO)
    fired = []
    for line in (
        created("note"),
        created("note"),
        event("tool.requested"),
        updated("note#2", {"done": 1}),
        event("x.a"),
    ):
        ag.batch(line)
        fired.append(ag("react").json["fired"])
    assert (fired, [saw["key"] for saw in seen(ag)]) == ([0, 0, 0, 1, 0], ["note#1"])


TOGETHER = """
import os, time
def f(context):
    n = context["bind"]["n"]["data"]["n"]
    open(f"began{n}", "w").close()
    while not os.path.exists("began2"):
        time.sleep(0.01)
    time.sleep(0.1 * (n == 0))
    yield {"type": "x.saw", "payload": {"n": n, "notes": len(context.store.graph(context.run, kind="note"))}}
    if n == 0:
        yield {"type": "object.removed", "payload": {"id": "note#2"}}
"""


def test_jobs_run_side_by_side_on_the_rounds_graph_and_commit_in_order(ag, run):
    load(ag, behavior("f"), steps=TOGETHER)
    ag.batch(*(created("note", {"n": n}) for n in range(5)))
    ag("react", "--jobs", 3, "--strict")
    assert seen(ag) == [{"n": n, "notes": 5} for n in (0, 2, 3, 4)]
    assert [found["payload"].get("dropped") for found in ag.events("--type", "behavior.completed")][:2] == [None, True]
    (ag.cwd / "run.jsonl").write_text(ag("export").out)
    ag("check", "run.jsonl")


def test_stopping_jobs_ends_their_bodies(ag, run):
    ag("behavior-add", "--name", "b", "--on", "x.go", "--", "sh", "-c", "echo $$ >>pids; exec sleep 60")
    ag.batch(event("x.go"), event("x.go"))
    reactor, pids = ag.spawn("react", "--jobs", 2), ag.cwd / "pids"
    until(lambda: pids.exists() and len(pids.read_text().split()) == 2)
    reactor.terminate()
    reactor.wait(20)
    for pid in pids.read_text().split():
        with pytest.raises(ProcessLookupError):
            os.kill(int(pid), 0)


def test_watch_picks_up_events_and_packs_until_the_run_ends(ag, run):
    watcher = ag.spawn("react", "--watch")
    ag.batch(created("note"))
    load(ag, behavior("echo"), steps=ECHO)
    until(lambda: seen(ag))
    ag.batch(created("note"))
    until(lambda: len(seen(ag)) == 2)
    ag("run-end")
    assert json.loads(watcher.communicate(timeout=20)[0])["fired"] == 2


def test_tools_that_share_a_function_each_get_their_own_kind_of_input(ag, run):
    manifest = '[tools]\ntext.function = "steps:kind"\nvalue = { function = "steps:kind", input.type = "array" }'
    load(ag, manifest, steps="def kind(context):\n    return type(context['input']).__name__")
    assert [ag("call", "--name", name, "--stdin", stdin="[]").out for name in ("text", "value")] == ["str\n", "list\n"]


def test_a_pack_that_is_named_like_a_command_is_told_how_to_reach_its_own(ag, run):
    ag("pack-new", "graph")
    assert "pack-run graph" in ag("pack-load", "graph").warnings[0]
    assert ag("pack-run", "graph", "--", "hello").json == {"greeting": "Noted"}


def test_a_behaviour_chooses_ids_only_for_kinds_with_own_ids_and_promote_keeps_them(ag, run):
    code = """def make(context):
    kind, n = context['event']['payload']['kind'], context['event']['payload']['n']
    return {'type': 'object.created', 'payload': {'kind': kind, 'id': kind + '#tea', 'data': {'n': n}}}
"""
    (ag.cwd / "keys").mkdir()
    (ag.cwd / "keys" / "steps.py").write_text(code)
    (ag.cwd / "keys" / "pack.toml").write_text(
        'pack = { name = "keys", version = "1" }\nkinds = { word.own_ids = true, note.description = "" }\n'
        'behaviors.make = { on = "x.make", function = "steps:make" }'
    )
    ag("pack-load", "keys")
    ag.emit("object.created", {"kind": "word", "id": "word#tea"}, status=2)
    forks = [ag.fork(run, 2), ag.fork(run, 2)]
    for n, fork in enumerate(forks):
        ag.batch(event("x.make", {"kind": "word", "n": n}), event("x.make", {"kind": "note", "n": n}), run=fork)
        assert ag("react", "--run", fork).json["failed"] == 1
    ag("promote", forks[0])
    assert ag.objects() == {"word#tea": {"n": 0}}
    assert ag("promote", forks[1], status=1).json["conflicts"][0]["id"] == "word#tea"
