"""The Python API."""

import inspect
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.cli import created, event, related, updated

import activegraph_cli
from activegraph_cli import InvalidError, NotFoundError, Store, commands


@pytest.fixture
def api(ag, capfd):
    with Store(ag.store) as store:
        yield store
    assert capfd.readouterr() == ("", "")


def test_methods_return_what_the_commands_print(ag, api):
    run = api.run_start("goal", tags=["t"])["run"]
    assert api.emit(run, "object.created", {"kind": "a", "data": {"n": 2**70 + 1}})["id"] == "a#1"
    api.emit_batch(run, iter([created("a"), related("a#1", "r", "a#2"), '{"type":"x.a","payload":{"n":1.50}}']))
    fork = api.fork(run, 3)["run"]
    api.emit(fork, "object.updated", '{"id": "a#1", "patch": {"m": 1.50}}', ctx={"dur_ms": 3})
    ag.env["AG_RUN"] = run
    assert api.graph(run, id="a#1")[0]["data"] == {"n": 2**70 + 1}
    assert "1.50" in ag("events", "--run", fork).out
    assert list(api.events(run, since=1, limit=3)) == ag.events("--since", 1, "--limit", 3)
    assert api.graph(run, src="a#1") == ag("graph", "--edges").lines
    assert api.query(run, "(x)", where="x.data ->> 'n'", absent=["x<-[:r]-"]) == ag("query", "(x)").lines[:1]
    assert api.explain(run, "a#1") == ag("explain", "--obj", "a#1").json
    assert api.diff(run, fork) == ag("diff", run, fork).json
    api.command("behavior_add", name="b", on="x.a", argv=["true"])
    assert api.react(run)["fired"] == 1
    api.run_end(run)
    assert api.runs(tag="t") == ag("runs", "--status", "done").lines
    assert api.command("insights", run=fork)["dur_ms"] == 3


@pytest.mark.parametrize(
    ("payload", "words"),
    [
        ({"a": [1, {"b": {1}}]}, r"payload.a\[1\].b is a set"),
        ({"a": float("nan")}, "payload.a is NaN"),
        ({"a": {1: 2}}, "payload.a has the key 1"),
        ("{", "payload: invalid JSON"),
        ([], "payload must be a JSON object"),
    ],
)
def test_what_json_cannot_hold_is_refused_by_its_path(api, payload, words):
    with pytest.raises(InvalidError, match=words):
        api.emit(api.run_start()["run"], "x.a", payload)


def test_errors_are_raised_at_the_call_and_warnings_go_to_the_callback(ag, api):
    with pytest.raises(NotFoundError) as caught:
        api.events("r1700000000-abcd")
    assert (caught.value.status, caught.value.code) == (3, -32001)
    assert not ag.store.exists()
    with pytest.raises(InvalidError, match="purge"):
        api.command("purge")
    warnings = []
    Store(ag.store, on_warning=warnings.append).emit_batch(api.run_start()["run"], [updated("a#9", {})])
    assert warnings == ["line 1: object.updated names a#9, which does not exist"]


def test_a_batch_whose_source_fails_stores_nothing(api):
    def events():
        yield event("x.a")
        raise KeyError("mine")

    run = api.run_start()["run"]
    with pytest.raises(KeyError, match="mine"):
        api.emit_batch(run, events())
    assert len(list(api.events(run))) == 1


def test_threads_and_forked_processes_share_a_store(api):
    run = api.run_start()["run"]
    following = api.events(run, type="object.created", follow=True)
    if not (child := os.fork()):
        os._exit(api.emit(run, "x.a", {})["seq"])
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 2
    with ThreadPoolExecutor(8) as pool:
        ids = set(pool.map(lambda _: api.emit(run, "object.created", {"kind": "a"})["id"], range(200)))
    api.run_end(run)
    assert len(ids) == 200
    assert {item["payload"]["id"] for item in following} == ids


def test_each_method_is_documented_and_takes_only_what_its_command_declares():
    methods = {name: method for name, method in vars(Store).items() if name[0] != "_"}
    assert all(method.__doc__ for method in methods.values())
    for name in methods.keys() - {"close", "command"}:
        command = commands.find(name.replace("_", "-"))
        declared = {name for param in command.params_at("python") for name in (param.name, param.field)} | {
            "self",
            command.stdin,
        }
        assert set(inspect.signature(methods[name]).parameters) <= declared
    assert all(getattr(activegraph_cli, name) for name in activegraph_cli.__all__)


def test_the_api_loads_no_command_line_library(ag):
    script = "from activegraph_cli import Store; import sys; Store().run_start(); print(int('typer' in sys.modules))"
    assert ag.spawn("-c", script, program=(sys.executable,)).communicate() == (b"0\n", b"")


def test_a_failure_among_writes_that_share_a_commit_undoes_only_its_own(ag, api):
    runs = [api.run_start()["run"] for _ in range(2)]

    def write(n):
        try:
            return api.emit_batch(runs[n % 2], [created("a", {"n": n}), event("x.a", caused_by=10**6 if n % 3 else 1)])
        except InvalidError:
            return None

    with ThreadPoolExecutor(8) as pool:
        assert [bool(receipt) for receipt in pool.map(write, range(300))] == [not n % 3 for n in range(300)]
    assert sorted(node["data"]["n"] for run in runs for node in api.graph(run)) == list(range(0, 300, 3))
    assert ag("verify", "--all").json["events"] == 202


def test_numbers_and_text_past_what_a_quick_parser_holds_come_back_exact(ag, run):
    values = [2**63, 2**64, -(2**63) - 1, 10**40 + 1, 0.1, "\ud800", "1" * 30]
    with Store(ag.store) as store:
        store.emit_batch(run, [{"type": "x.a", "payload": {"v": value}} for value in values])
        found = [line["payload"]["v"] for line in store.events(run, type="x.a")]
    assert [(type(value), value) for value in found] == [(type(value), value) for value in values]
