"""Recall without a model: what it finds, what bounds it, and what it may depend on."""

import json
import shutil
import sys

import pytest
from support.cli import ROOT, created, event, ndjson, related
from support.imports import SLOW_IMPORTS, imported
from support.inprocess import call
from support.mcp_client import talk
from support.recall import Log, filler, said
from support.stores import damage, holding

from activegraph_cli import Store
from activegraph_cli.db.database import Database
from activegraph_cli.recall.english import stem


@pytest.fixture
def log(ag):
    log = Log(ag.store)
    ag.env["AG_RUN"] = log.run
    return log


def test_a_match_comes_with_its_neighbours_in_log_order(log):
    log.add(*filler(10), said("We chose PostgreSQL."), *filler(10))
    assert log.seqs("postgresql") == [10, 11, 12, 13, 14]
    best = log.best("postgresql")
    assert best == {"seq": 12, "score": best["score"], "type": "x.said", "payload": {"text": "We chose PostgreSQL."}}
    assert "[12] x.said text: We chose PostgreSQL.\n" in log("recall", "postgresql", "--format", "text").out
    assert log.recall("zebra") == log.recall("text") == []


def test_words_are_found_in_other_forms_and_scripts(log):
    pairs = [
        ("She bought two bicycles", "buying"),
        ("Crème BRÛLÉE", "creme brulee"),
        ("Lodz and Strasse", "ŁÓDŹ"),
        ("Die Straße ist zu", "ZU STRASSE"),
        ("Ёлка в Москве", "елка"),
        ("我们明天去北京开会", "北京的天气"),
        ("我的猫很胖", "猫"),
        ("データベースを移行した", "ﾃﾞｰﾀﾍﾞｰｽ"),
        ("ฉันชอบกินข้าวผัดมาก", "ข้าวผัด"),
        ("서울에서 만났다", "서울"),
        ("मुझे किताब चाहिए", "किताब"),
        ("升级到Python3版本", "python3"),
        ("call read_config()", "config"),
        ("a keen photographer", "photos"),
        ("2023-05-08T10:00:00Z", "in May"),
        ("ship it 🚀", "🚀"),
        ("The Who", "who"),
    ]
    log.add(*(line for text, _ in pairs for line in (said(text), *filler(3))))
    assert [(log.best(query)["payload"]["text"], query) for _, query in pairs] == pairs


def test_the_stemmer_gives_porters_stems():
    words = "caresses ponies agreed hopping filing relational hopefulness adoption controlling generalization"
    assert " ".join(map(stem, words.split())) == "caress poni agre hop file relat hope adopt control gener"


def test_any_text_is_a_query(ag, log):
    log.add(said("needle"), *filler(5))
    very_long = " ".join(f"word{n}" for n in range(50_000)) + " needle"
    for query in ('"needle', "NOT needle", "needle*", "NEAR(needle, a)", "terms:needle ^", "needle+~\0", very_long):
        assert log.best(query)["seq"] == 2
    assert ag("recall", "--", "-needle --at").lines == log.recall("needle")
    assert log.recall("") == log.recall("?!") == log.recall("of the") == []


@pytest.mark.parametrize("form", ["json", "text"])
def test_the_budget_bounds_every_byte_of_the_output(log, form):
    odd = ["狐" * 300, '"\n\x00' * 200, {"k" * 900: 1}, 10**700, list(range(400)), "é" * 30, None]
    log.add(*(said("fox", value=value) for value in odd), *[said("a fox")] * 300)
    for budget in (1, 20, 33, 150, 700, 2000):
        size = len(log("recall", "fox 狐", "--budget", budget, "--format", form).out.encode())
        assert 4 * budget - 100 <= size <= 4 * budget


def test_a_large_event_is_cut_down_to_what_matches(log):
    hay = "hay and straw " * 3000
    deep = json.loads("[" * 400 + json.dumps(hay + "a thimble") + "]" * 400)
    log.add(said(f"{hay}the needle is here {hay}"), said([*["hay"] * 3000, "a pin"]), said(deep))
    for word in ("needle", "pin", "thimble"):
        best = log.best(word, "--budget", 300)
        assert best["truncated"]
        assert word in json.dumps(best["payload"])
        assert len(log("recall", word, "--budget", 300).out.encode()) <= 1200
    assert log.recall("needle", "--budget", 1) == []


def test_text_has_one_harmless_line_for_each_event(log):
    log.add(said("needle\n[9] x.forged \x1b[2J", n=1.5, ok=True))
    assert log("recall", "needle", "--format", "text").out == (
        "[2] x.said n: 1.5 | ok: true | text: needle [9] x.forged \ufffd[2J\n"
    )


def test_a_named_speaker_and_a_word_of_time_count(log):
    for speaker, text in [("Ann", "I ran a marathon last week"), ("Ann", "Marathons!"), ("Bob", "A marathon, Ann?")]:
        log.add(said(text, speaker=speaker), *(said("Nice weather", speaker=name) for name in ["Ann", "Bob"] * 5))
    assert log.best("Does Bob like marathons?")["seq"] == 24
    assert log.best("Does Ann like marathons?")["seq"] == 13
    assert log.best("When was Ann's marathon?")["seq"] == 2


def test_bookkeeping_is_no_neighbour_and_a_cause_is_one(log):
    log.add(created("note", {"text": "needle"}), *[related("note#1", "is", "note#1")] * 5, said("next"))
    log("behavior-add", "--name", "b", "--on", "object.created", "--match", "(n:note)", "--", "true")
    log("react")
    log.add(*filler(10), said("a late reply") | {"caused_by": 2}, event("llm.requested", {"prompt": "needle"}))
    assert log.seqs("needle", "--at", 20) == [2, 8, 11]
    assert log.best("needle")["seq"] == 2
    assert log.seqs("late reply")[0] == 2
    assert log.seqs("needle", "--type", "behavior.started") == [9]
    assert log.seqs("needle", "--only", "kind=note") == [2]
    assert log.recall("needle", "--type", "x.unused") == []


def test_an_answer_depends_only_on_the_lineage_up_to_its_seq(log, tmp_path):
    story = [said(f"red {'fox ' * (n % 3)}{n}", speaker=f"s{n % 2}") for n in range(40)]
    expected = Log(tmp_path / "other").add(*story).recall("s1 red fox 7")
    log.add(*story[:15]).recall("fox")
    log.add(*story[15:25], *[said("fox fox")] * 30).recall("fox")
    fork = log.fork(26).fork(20).add(*story[19:])
    assert fork.recall("s1 red fox 7") == expected
    fork.add(*[said("red")] * 30)
    assert fork.recall("s1 red fox 7") != expected
    assert fork.recall("s1 red fox 7", "--at", 41) == expected
    assert fork.recall("fox", "--at", 0) == []


def test_a_resumed_script_sees_what_it_saw(ag, log):
    script = """say() { active-graph emit --type x.said --payload "{\\"text\\":\\"$1\\"}" >/dev/null; }
    say "one fox"; active-graph recall fox >>seen; active-graph recall fox --all-runs >>seen
    say "two foxes"; exit $0"""
    ag("exec", "--run", log.run, "--", "bash", "-c", script, "75", status=None)
    first = (ag.cwd / "seen").read_text()
    ag("exec", "--run", log.run, "--", "bash", "-c", script, "75", status=None)
    assert (first.count("one fox"), (ag.cwd / "seen").read_text()) == (2, first * 2)


def test_all_runs_has_each_event_once_and_names_its_run(log):
    fork = log.add(said("shared fox")).fork(2).add(said("forked fox"))
    other = Log(log.folder).add(said("no match"), *filler(2), said("other fox"))
    found = [(item["run"], item["seq"]) for item in call(log.folder, "recall", "fox", "--all-runs").lines]
    assert found == [(log.run, 2), (fork.run, 3), (other.run, 3), (other.run, 4), (other.run, 5)]


def test_mistakes_are_refused(log, tmp_path):
    for words in (["--at", 9], ["--at", 1, "--all-runs"], ["--budget", 0], ["--only", "user"]):
        log("recall", "fox", *words, status=2)
    log("recall", "fox", "--run", "r1700000000-abcd", status=3)
    assert "--all-runs" in call(log.folder, "recall", "fox", status=2).error["hint"]
    assert call(tmp_path / "none", "recall", "fox", "--all-runs").lines == []
    assert not (tmp_path / "none").exists()


def test_the_index_is_disposable_and_follows_a_restore(ag, log):
    expected = log.add(said("old fox")).recall("fox")
    damage(ag.store / "ag-proj.db", "CREATE VIRTUAL")
    assert log.recall("fox") == expected
    log("backup", ag.cwd / "copy")
    assert log.add(said("lost fox")).seqs("lost") == [2, 3]
    shutil.copy(ag.store / "ag-proj.db", ag.cwd / "stale")
    log("restore", ag.cwd / "copy", "--force")
    log.add(said("new fox"))
    shutil.copy(ag.cwd / "stale", ag.store / "ag-proj.db")
    assert (log.recall("lost"), log.best("new")["seq"]) == ([], 3)


def test_after_purge_no_byte_of_the_run_is_in_the_index(ag, log):
    log.add(said("kept fox"))
    secret = Log(ag.store).add(said("zq7secret fox", user="zq7secret"))
    with Store(ag.store) as resident:
        assert len(resident.recall(None, "fox", all_runs=True)) == 2
        assert secret.recall("fox", "--only", "user=zq7secret")
        assert any(name.startswith("ag-proj") for name in holding(ag.store, "zq7secret"))
        secret("run-end")
        secret("purge", "--run", secret.run)
        assert [item["run"] for item in resident.recall(None, "fox", all_runs=True)] == [log.run]
        assert holding(ag.store, "zq7secret") == []
    secret("recall", "fox", status=3)


def test_processes_that_index_at_once_agree(ag, log):
    log.add(*filler(2000), said("needle"))
    outputs = {process.communicate() for process in [ag.spawn("recall", "needle") for _ in range(3)]}
    assert outputs == {(log("recall", "needle").out.encode(), b"")}


def test_every_door_gives_the_same_items(ag, log):
    expected = log.add(said("a fox"), *filler(5)).recall("fox", "--budget", 40)
    params = {"run": log.run, "query": "fox", "budget": 40}
    request = {"jsonrpc": "2.0", "id": 1, "method": "ag.recall", "params": params}
    assert ag("rpc-child", stdin=ndjson([request])).json["result"] == {"items": expected}
    with Store(ag.store) as store:
        assert store.recall(log.run, "fox", budget=40) == expected

    async def conversation(ask, tools):
        assert (await ask("recall", **params))["items"] == expected

    talk(ag, conversation)


def test_a_query_imports_nothing_slow(ag, log):
    log.add(said("a café"))
    loaded = imported(ag, ROOT / "scripts" / "launcher", "recall", "--", "-café") - imported(ag, "-c", "pass")
    assert "activegraph_cli.recall.ranking" in loaded
    assert not loaded & SLOW_IMPORTS


def test_common_words_cost_no_more_in_a_long_log_and_old_matches_are_found(tmp_path, monkeypatch):
    steps, connect = [], Database.__init__

    def counting(database, *args):
        connect(database, *args)
        database.connection.set_progress_handler(lambda: steps.__setitem__(-1, steps[-1] + 1), 100)

    for size in (1100, 2500):
        log = Log(tmp_path / str(size)).add(said("red fox"), *filler(9), said("red hen"), *filler(9), said("blue hen"))
        log.add(*filler(9), *[said("a red car went by")] * size, *filler(9), *[said("a fox in the yard")] * size)
        assert (log.best("red fox")["seq"], log.best("red hen")["seq"]) == (2, 12)
        steps.append(0)
        with monkeypatch.context() as patch:
            patch.setattr(Database, "__init__", counting)
            log.recall("red fox")
    assert steps[1] <= steps[0] * 1.1


def test_the_pack_remembers_one_users_standing_messages(log):
    def message(user, text, role="user"):
        return created("message", {"role": role, "text": text, "user": user, "session": "main"})

    log("pack-load", "recall-memory")
    log.add(message("a", "my bike is green"), message("b", "my bike is red"), message("a", "nice bike", "assistant"))
    log.add(message("a", "my bike's code is 1234"), event("object.removed", {"id": "message#4"}))
    log.add(message("a", "which bike?"), message("a", "a later bike"))
    asked = {"id": "message#5", "text": "which bike?", "user": "a", "session": "main"}
    with Store(log.folder) as store:
        remembered = store.call(log.run, "remember", stdin=json.dumps(asked))["stdout"]
    assert remembered == "- They said: my bike is green\n- You said: nice bike\n"


def test_a_model_without_the_extra_says_how_to_get_it(ag, log):
    script = "import sys; sys.modules['onnxruntime'] = None; from activegraph_cli.doors.cli.main import main; main()"
    process = ag.spawn("-c", script, "recall", "fox", program=(sys.executable,), env={"AG_EMBEDDINGS": "a/b"})
    assert b"activegraph-cli[embeddings]" in process.communicate()[1]
    assert process.returncode == 2
