"""What only a shared log does: several hosts, a server that fails, and moving a store."""

import json
import shlex
import sys
import tarfile
from contextlib import closing

import pytest
from local_postgres import PASSWORD, RoundTrips
from support.cli import ROOT, created, event, until
from support.inprocess import call
from support.packs import policy, write_pack

from activegraph_cli import Error, Store
from activegraph_cli.caller import Caller
from activegraph_cli.db.layout import OUTBOX_PREFIX
from activegraph_cli.redaction.variables import passwords_in
from activegraph_cli.session import Session


@pytest.fixture
def url(postgres):
    return postgres.new_store()


@pytest.fixture
def on(ag, url):
    """Runs a command on the host of that name."""
    return lambda host, *args, **options: call(ag.cwd / host, *args, **{"AG_URL": url} | options)


WRITER = """
import sys, time
from activegraph_cli import BusyError, Store
store, (run, name), busy = Store(), sys.argv[1:], 0
for n in range(60):
    while True:
        try:
            line = {"type": "object.created", "payload": {"kind": "a", "data": [name, n]}}
            store.emit_batch(run, [line | {"idem": f"{name}.{n}.{half}"} for half in (0, 1)])
            break
        except BusyError:
            busy += 1
            time.sleep(0.05)
    time.sleep(0.02)
print(busy)
"""


def test_eight_hosts_lose_and_double_nothing_while_the_server_crashes(ag, on, postgres, url):
    run = on("a", "run-start").json["run"]
    writers = [
        ag.spawn("-c", WRITER, run, n, program=(sys.executable,), env={"AG_URL": url, "AG_DIR": f"host{n}"})
        for n in range(8)
    ]
    for seq in (100, 400):
        until(lambda seq=seq: on("a", "runs").json["last_seq"] > seq)
        postgres.crash()
        postgres.start()
    assert sum(int(writer.communicate(timeout=60)[0]) for writer in writers) > 0
    nodes = on("a", "graph", "--run", run).lines
    assert [(node["id"], node["caused_seq"]) for node in nodes] == [(f"a#{n}", n + 1) for n in range(1, 961)]
    assert sorted(node["data"] for node in nodes) == sorted(
        [str(w), n] for w in range(8) for n in range(60) for _ in "12"
    )


def test_a_host_runs_only_what_was_registered_there(ag, on):
    run = on("a", "run-start").json["run"]
    body = ("--", "echo", '{"type":"x.seen","payload":{}}')
    on(
        "a",
        "behavior-add",
        "--name",
        "b",
        "--on",
        "object.created",
        "--match",
        "(n:note)",
        "--absent",
        "n-[:x]->",
        *body,
    )
    on("b", "emit-batch", "--run", run, stdin=json.dumps(created("note")))
    told = on("b", "react", "--run", run, status=6).message
    (ag.cwd / "run.jsonl").write_text(on("b", "export", "--run", run).out)
    on("b", "copy", "--to", ag.cwd / "copied")
    on("copied", "react", "--run", run, AG_URL="", status=6)
    on("b", *shlex.split(told.partition("run: ")[2])[1:])
    assert [on(host, "react", "--run", run).json["fired"] for host in "ba"] == [1, 0]
    on("b", "behavior-add", "--name", "b", "--on", "x.other", "--", "true")
    on("a", "react", "--run", run, status=6)


def test_a_host_writes_under_a_pack_only_once_it_has_that_pack(ag, on):
    run, pack = (
        on("a", "run-start").json["run"],
        write_pack(ag, "[settings]\nn = 1\n" + policy("deny", "a", ["create"])),
    )
    on("a", "pack-load", "--run", run, pack, "--set", "n=2")
    assert (
        "DIR --set=n=2" in on("b", "emit-batch", "--run", run, stdin=json.dumps(event("x.a")), status=6).error["hint"]
    )
    assert on("b", "pack-load", "--run", run, pack, "--set", "n=2").json["unchanged"]
    assert "does not allow" in on("b", "emit-batch", "--run", run, stdin=json.dumps(created("a")), status=6).message


def test_another_host_takes_over_from_a_reactor_that_died(ag, on, url):
    run = on("a", "run-start").json["run"]
    for host in "ab":
        on(
            host,
            "behavior-add",
            "--name",
            "b",
            "--on",
            "x.go",
            "--",
            "sh",
            "-c",
            "[ -e began ] || (touch began; sleep 2)",
        )
    on("a", "emit", "--run", run, "--type", "x.go", "--payload", "{}")
    first = ag.spawn("react", "--run", run, env={"AG_URL": url, "AG_DIR": "a"})
    until((ag.cwd / "began").exists)
    second = ag.spawn("react", "--run", run, env={"AG_URL": url, "AG_DIR": "b"})
    first.kill()
    assert json.loads(second.communicate(timeout=60)[0])["fired"] == 1


def test_wait_is_woken_by_a_notification(ag, on, postgres, url):
    run = on("a", "run-start").json["run"]
    waiter = ag.spawn("wait", "--run", run, "--since", 1, env={"AG_URL": url})
    until(
        lambda: postgres.sql(
            url, "SELECT 1 FROM pg_stat_activity WHERE application_name = 'active-graph' AND query LIKE '%max(seq)%'"
        )
    )
    on("a", "emit", "--run", run, "--type", "x.a", "--payload", "{}")
    assert json.loads(waiter.communicate(timeout=60)[0])["seq"] == 2


def test_each_host_drops_a_purged_run_at_its_next_command(ag, on):
    run = on("a", "run-start").json["run"]
    on("a", "emit-batch", "--run", run, stdin=json.dumps(created("a", {"text": "a telltale"})))
    on("b", "graph", "--run", run)
    on("b", "recall", "--run", run, "telltale")
    (ag.cwd / "b" / f"{OUTBOX_PREFIX}{run}-3").write_text("a telltale, from a body whose reactor was killed")
    holds_it = lambda: any(b"a telltale" in path.read_bytes() for path in (ag.cwd / "b").iterdir())  # noqa: E731
    on("a", "purge", "--run", run)
    assert holds_it()
    on("b", "runs")
    assert not holds_it()


@pytest.mark.parametrize(
    "command",
    [
        "seal",
        "verify-files",
        "scan 1",
        "migrate",
        "backup b",
        "restore b",
        "backup s3://bucket/p",
        "archive --to s3://bucket/p",
        "segment-rewrite r1700000000-abcd",
    ],
)
def test_segment_commands_say_that_they_do_not_apply(on, command):
    assert "does not apply" in on("a", *command.split(), status=2).message


def test_a_failure_has_its_status_and_never_shows_the_password(on, postgres, url):
    place = f"127.0.0.1:{postgres.port}"
    for wrong, status in (
        (f"postgresql://ag:hunter2hunter@{place}/postgres", 6),
        (f"postgresql://ag@{place}/postgres?password=hunter2hunter", 6),
        (f"postgresql://ag:hunter2%zz@{place}/postgres", 2),
        (f"postgresql://ag:x@hunter2@{place}/postgres", 2),
        (f"postgresql://ag:hunter2/x@{place}/postgres", 2),
        (f"mysql://ag:hunter2@{place}/postgres", 2),
        (postgres.url + "_absent", 5),
    ):
        on("local", "run-start", AG_URL="")
        for failed in (
            on("a", "runs", AG_URL=wrong, status=status),
            on("local", "copy", "--to", wrong, AG_URL="", status=status),
        ):
            assert "hunter2" not in failed.err
    run = on("a", "run-start", "--goal", f"{url} {PASSWORD}").json["run"]
    shown = on("a", "events", "--run", run).out + on("a", "doctor").out
    assert ("AG_URL" in shown, "a-password" in shown) == (True, False)
    postgres.crash()
    try:
        on("a", "runs", status=4)
    finally:
        postgres.start()


def _contents(ask):
    runs = ask("runs").lines
    return runs, ask("behaviors").lines, [ask("export", "--run", found["run"], status=None).out for found in runs]


def test_a_store_moves_there_and_back_whole_and_catches_up(ag, on, url):
    with tarfile.open(ROOT / "tests" / "specimens" / "store-v3.tar.gz") as specimen:
        specimen.extractall(ag.cwd / "old", filter="data")
    folder = next((ag.cwd / "old").rglob("ag-catalog.db")).parent
    local = lambda *args, **options: call(folder, *args, **options)  # noqa: E731
    run, gone = (local("run-start").json["run"] for _ in range(2))
    local("pack-load", "--run", run, write_pack(ag, policy("deny", "b", ["create"])))
    local("purge", "--run", gone)
    local("fork", run, 2)
    assert local("copy", "--to", url).json["copied"] > 0
    local("emit-batch", "--run", run, stdin="".join(json.dumps(created("a")) for _ in range(300)))
    local("fork", run, 200, "--close-parent")
    assert local("copy", "--to", url).json["copied"] == 300
    assert _contents(lambda *args, **options: on("a", *args, **options)) == _contents(local)
    call(folder, "copy", "--to", ag.cwd / "back", AG_URL=url)
    back = lambda *args, **options: call(ag.cwd / "back", *args, **options)  # noqa: E731
    assert _contents(back) == _contents(local)
    fork = back("runs").lines[-1]["run"]
    assert back("emit", "--run", fork, "--type", "object.created", "--payload", '{"kind":"a"}').json["id"] == "a#199"
    back("emit", "--run", fork, "--type", "object.created", "--payload", '{"kind":"b"}', status=6)
    back("verify", "--all")


def test_a_copy_that_is_killed_goes_on_and_one_that_was_written_to_is_noticed(ag, on, url, run):
    ag.batch(*[event("x.a")] * 25_000)
    on("a", "init")
    copier = ag.spawn("copy", "--to", url)
    until(lambda: any(found["last_seq"] for found in on("a", "runs").lines))
    copier.kill()
    copier.wait()
    assert ag("copy", "--to", url).json["copied"] <= 15_001
    assert on("a", "digest", "--run", run).json == ag("digest").json
    on("a", "emit", "--run", run, "--type", "x.b", "--payload", "{}")
    assert "another digest" in ag("copy", "--to", url, status=1).message
    assert "itself" in ag("copy", "--to", ag.store, status=2).message


def test_copies_take_turns_and_say_what_differs(ag, on, url):
    run = on("local", "run-start", AG_URL="").json["run"]
    copy = lambda **options: on("local", "copy", "--to", url, AG_URL="", **options)  # noqa: E731
    copy()
    with (
        closing(Session({"AG_URL": url}, Caller(), str(ag.cwd / "a"))) as other,
        other.log.lease(other.log.runs.get(run), "copy"),
    ):
        assert "another copy" in copy(AG_BUSY_TIMEOUT_S="0", status=4).message
    on("a", "behavior-add", "--name", "stale", "--on", "x.a", "--", "true")
    on("a", "purge", "--run", run)
    warnings = copy().err
    assert ("behaviour stale" in warnings, f"{run} was not copied" in warnings) == (True, True)


def test_a_url_in_the_wrong_place_does_not_show_its_password(ag, on):
    url, local = "postgresql://ag:hunter2hunter@127.0.0.1:1/db", {"AG_URL": ""}
    on("a", "run-start", **local)
    for words in (
        ("copy", url),
        ("copy", "postgresql://127.0.0.1:1/db?password=hunter2"),
        ("copy", "--to", "host=127.0.0.1 password=hunter2"),
        ("copy", "--to", url.replace("//", "/")),
        ("init", "--dir", url),
        ("events", "--run", url.replace("hunter2", "hunter2" * 20)),
    ):
        assert "hunter2" not in on("a", *words, status=2, **local).err
    assert passwords_in(url.replace("2", "?", 1)) == ["hunter?hunter"]


def test_a_reader_can_read_and_is_told_why_it_cannot_write(on, postgres, url):
    run, schema = on("a", "run-start").json["run"], url.rpartition("%3D")[2]
    postgres.sql(url, "CREATE ROLE reader LOGIN PASSWORD 'for-reading'")
    reader = f"postgresql://reader:for-reading@{url.partition('@')[2]}"
    assert "finds no store" in on("b", "runs", AG_URL=reader, status=6).message
    postgres.sql(
        url, f"GRANT USAGE ON SCHEMA {schema} TO reader; GRANT SELECT ON ALL TABLES IN SCHEMA {schema} TO reader"
    )
    for limited in (reader, f"{url}%20-cdefault_transaction_read_only%3Don"):
        on("b", "graph", "--run", run, AG_URL=limited)
        assert "may write" in on("b", "run-end", "--run", run, AG_URL=limited, status=6).error["hint"]
    on("b", "runs", AG_URL=f"{url}&sslmode=misspelt", status=2)


def test_doctor_changes_nothing_and_names_a_missing_driver(ag, on, monkeypatch):
    assert [on("a", "doctor").json["store"] for _ in "12"] == [False, False]
    assert not (ag.cwd / "a").exists()
    on("a", "init")
    assert on("a", "doctor").json["store"]
    monkeypatch.setitem(sys.modules, "psycopg", None)
    for command, status in (("doctor", 1), ("runs", 2)):
        assert 'pip install ".[postgres]"' in on("a", command, status=status).message


def test_both_ends_give_up_on_a_peer_that_acknowledges_nothing(ag, url):
    with closing(Session({"AG_URL": url}, Caller(), str(ag.cwd / "a"))) as session:
        server = session.log.server
        assert (
            server.value("SHOW tcp_user_timeout")
            == server.connection.info.get_parameters()["tcp_user_timeout"]
            == "60000"
        )


def test_a_batch_that_is_cut_off_in_its_copy_is_one_error_and_stores_nothing(ag, on, postgres, url):
    run = on("a", "run-start").json["run"]
    postgres.sql(
        url,
        "CREATE FUNCTION cut() RETURNS trigger LANGUAGE plpgsql"
        " AS 'BEGIN PERFORM pg_terminate_backend(pg_backend_pid()); RETURN NEW; END';"
        " CREATE TRIGGER cut BEFORE INSERT ON ag_events FOR EACH ROW EXECUTE FUNCTION cut()",
    )
    lines = (json.dumps(event("x.a", {"pad": "x" * 400})) + "\n") * 10_000
    failed = ag("emit-batch", "--run", run, stdin=lines, env={"AG_URL": url}, status=4)
    assert (len(failed.err.splitlines()), on("a", "runs").json["last_seq"]) == (1, 1)


def test_a_writer_that_has_a_run_to_itself_takes_two_round_trips_for_an_emit(ag, postgres):
    relay = RoundTrips(postgres)
    with Store(ag.cwd / "a", env={"AG_URL": relay.url}) as store:
        run, counts = store.run_start()["run"], []
        for n in range(40):
            assert store.emit(run, "object.created", {"kind": "a"})["id"] == f"a#{n + 1}"
            store.emit(run, "x.a", {})
            counts.append(relay.count)
    assert counts[-1] - counts[19] == 20 * 2 * 2


def test_such_a_writer_still_meets_what_another_host_did_meanwhile(ag, on, url):
    with Store(ag.cwd / "a", env={"AG_URL": url, "AG_CHAIN": "1"}) as store:

        def after(*words):
            run = store.run_start()["run"]
            for _ in range(3):
                store.emit(run, "object.created", {"kind": "a"})
            on("a", *(word.replace("RUN", run) for word in words))
            return run

        run = after("emit", "--run", "RUN", "--type", "object.created", "--payload", '{"kind":"a"}', "--idem", "k")
        assert store.emit(run, "object.created", {"kind": "a"}, caused_by=5)["id"] == "a#5"
        assert [store.emit(run, "x.a", {})["seq"] for _ in range(3)] == [7, 8, 9]
        assert store.emit(run, "object.created", {"kind": "a"}, idem="k")["idem_replayed"]
        assert store.emit(run, "object.created", {"kind": "a"})["id"] == "a#6"
        assert on("b", "verify", "--run", run, "--chain").json["ok"]
        for words, refusal in (
            (("run-end", "--run", "RUN"), "not live"),
            (("fork", "RUN", "1", "--close-parent"), "not live"),
            (("purge", "--run", "RUN"), "purged"),
            (("pack-load", "--run", "RUN", str(write_pack(ag, policy("deny", "a", ["create"])))), "does not allow"),
        ):
            with pytest.raises(Error, match=refusal):
                store.emit(after(*words), "object.created", {"kind": "a"})
