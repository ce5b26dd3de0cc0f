import pytest
from support.cli import event, until
from support.stores import contents


@pytest.fixture(autouse=True)
def segments(ag, store):
    for word in ("one", "two", "three"):
        store.run(word, fill=True, end=word != "two")
    ag("seal")


def test_rows_come_in_segment_order(ag):
    slowest_first = """WITH c(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM c WHERE n < 300000 / :seg / :seg)
        SELECT :seg, max(n) FROM c"""
    assert ag("scan", "--parallel", 3, slowest_first).out == "1|300000\n2|75000\n3|33333\n"
    assert ag("scan", "--sealed-only", "SELECT NULL; SELECT 'a;b', 1.0, x'00ff'; -- end").out == "\na;b|1.0|00ff\n"


def test_json_has_the_columns_names(ag):
    sql = "SELECT :seg AS seg, goal, 0.5 AS half, NULL AS 'no\"ne', 9e999 AS far FROM cat.runs WHERE seg_id = :seg"
    assert ag("scan", "--json", sql).lines[1] == {
        "seg": 2,
        "goal": "two goal",
        "half": 0.5,
        'no"ne': None,
        "far": 9e999,
    }


@pytest.mark.parametrize(
    "sql",
    [
        "DELETE FROM run_events",
        "UPDATE cat.runs SET goal = ''",
        "CREATE TEMP TABLE t (a)",
        "ATTACH 'made.db' AS made",
        "VACUUM INTO 'made.db'",
        "PRAGMA query_only = OFF; CREATE TEMP TABLE t (a)",
        "PRAGMA user_version = 9",
        "PRAGMA wal_checkpoint",
    ],
)
def test_nothing_can_be_written(ag, sql):
    databases = lambda: {name: data for name, data in contents(ag.store).items() if name.endswith(".db")}  # noqa: E731
    before = databases()
    assert "readonly" in ag("scan", sql, status=2).message
    assert (databases(), [path.name for path in ag.cwd.iterdir()]) == (before, ["store"])


@pytest.mark.parametrize(
    "sql", ["", ";", "SELEC 1", "SELECT nothing_here", "SELECT :other", "SELECT ?", "SELECT json('{')"]
)
def test_bad_sql_is_exit_2(ag, sql):
    assert ag("scan", sql, status=2).out == ""


def test_a_stalled_or_closed_pipe_holds_nothing_up(ag):
    run = ag.start()
    ag.batch(*[event("x.a", {"pad": "x" * 100})] * 5000, run=run)
    ag.spawn("scan", "SELECT json(payload) FROM run_events WHERE :seg = 4").stdout.readline()
    until(lambda: ag("purge", "--run", run, status=None, env={"AG_BUSY_TIMEOUT_S": "1"}).status == 0)
    endless = "WITH c(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM c) SELECT n FROM c"
    done = ag.shell(f"active-graph scan --parallel 2 '{endless}' | head -1")
    assert (done.out, done.err) == ("1\n", "")
