"""`call --in`, `call --out`, and answers that are too long for one event."""

import json
import os
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.agents import behavior, ran, script
from support.stores import holding

from activegraph_cli.log import values
from activegraph_cli.redaction import in_bytes, in_stream

MAKE = "echo make >> ran; mkdir -p out/sub out/empty; cp in/a out/sub/a; echo : > out/run; chmod +x out/run"
BUILD = f"active-graph call --name make --in in --out out -- sh -c '{MAKE}'"


def tree(folder):
    return {
        str(path.relative_to(folder)): path.is_dir() or (path.read_bytes(), os.access(path, os.X_OK))
        for path in folder.rglob("*")
    }


@pytest.fixture
def inputs(ag):
    (ag.cwd / "in").mkdir()
    (ag.cwd / "in" / "a").write_bytes(b"\xff\0one")
    return ag.cwd / "in"


def recorded(ag, agent):
    ag("exec", *script(agent))
    ag("export", "--run", ag("runs").json["run"], "-o", "run.jsonl")
    return (ag.cwd / "run.jsonl").read_text().splitlines()


def test_a_served_call_puts_its_files_back_and_a_changed_input_runs_it_again(ag, run, inputs):
    ag.shell(BUILD)
    made = tree(ag.cwd / "out")
    shutil.rmtree(ag.cwd / "out")
    ag.shell(BUILD)
    assert (tree(ag.cwd / "out"), ran(ag)) == (made, ["make"])
    (inputs / "b").touch()
    ag.shell(BUILD)
    assert ran(ag) == ["make"] * 2
    assert len(ag.events("--type", "value.stored")) == 2, "files that have not changed are stored once"


def test_a_check_names_the_input_that_changed(ag, inputs):
    recorded(ag, f"{BUILD}; test -x out/run")
    shutil.rmtree(ag.cwd / "out")
    ag("check", "run.jsonl", *script(f"{BUILD}; test -x out/run"))
    (inputs / "a").write_text("two")
    assert "in/a" in ag("check", "run.jsonl", *script(BUILD), status=7).message
    assert "nothing" in ag.shell("active-graph exec -- active-graph call --name t --in nothing -- true", status=2).err


@pytest.mark.parametrize("link", ["out", "out/sub", "out/run"])
def test_nothing_is_put_back_through_a_link(ag, run, inputs, link):
    ag.shell(BUILD)
    (elsewhere := ag.cwd / "elsewhere").mkdir()
    ag.shell(f"rm -r {link}; ln -s {elsewhere}{'/file' * link.endswith('run')} {link}")
    assert "link" in ag.shell(BUILD, status=2).message
    assert tree(elsewhere) == {}


@pytest.mark.parametrize("name", ["../escaped", "/tmp/escaped", "a/../../escaped", ".git/hooks/x", "../store/x"])
def test_a_recorded_name_cannot_leave_its_out_path(ag, run, name):
    request = {"name": "t", "argv": ["true"], "out": ["out"]}
    seq = ag.emit("tool.requested", request).json["seq"]
    entry = {"name": name, "content": {"$chunks": [], "size": 0}}
    response = {"name": "t", "exit": 0, "stdout": "", "out": [[entry], [entry | {"name": "other"}]]}
    ag.emit("tool.responded", response, "--caused-by", seq)
    assert "does not stay within" in ag("call", "--name", "t", "--out", "out", "--", "true", status=2).message
    assert [path.name for path in ag.cwd.iterdir()] == ["store"]


def test_a_file_with_a_secret_is_stored_without_it_and_left_alone(ag, run):
    ag.env |= {"AG_REDACT": "TOKEN", "TOKEN": "made-up-0123456789"}
    words = ("call", "--name", "t", "--out", "env", "--", "sh", "-c", "printenv TOKEN > env")
    assert ag(*words).warnings == ag(*words).warnings == []
    assert ((ag.cwd / "env").read_text(), holding(ag.store, "made-up")) == ("made-up-0123456789\n", [])
    (ag.cwd / "env").unlink()
    assert (ag(*words).warnings, (ag.cwd / "env").read_text()) == ([], "made-up-0123456789\n")


@pytest.mark.parametrize("on_postgres", [False, True])
@pytest.mark.parametrize("source", ["head -c 3000000 /dev/urandom", "yes 'é\"' | head -c 3000001"])
def test_a_large_answer_is_served_checked_and_updated(ag, request, source, on_postgres):
    if on_postgres:
        ag.env["AG_URL"] = request.getfixturevalue("postgres").new_store()
    (ag.cwd / "source").write_text(f"echo big >> ran; {source}")
    agent = "active-graph call --name big -- sh source | cksum >> sums; test -e go; note done"
    ag("exec", "--key", "k", *script(agent), status=1)
    (ag.cwd / "go").touch()
    ag("exec", "--key", "k", *script(agent))
    ag("export", "--run", ag("runs").json["run"], "-o", "run.jsonl")
    before = (ag.cwd / "run.jsonl").read_text().splitlines()
    assert json.loads(before[0])["version"] == 2
    assert (
        "no code ran" in ag("check", "--write", "run.jsonl", status=2).message
    )  # which is told only if nothing differs
    ag("check", "run.jsonl", "--update", "--only", "*", "--write", *script(f"ask new; {agent}"))
    ag("check", "--write", "run.jsonl", *script(f"ask new; {agent}"))
    assert len(set(before) - set((ag.cwd / "run.jsonl").read_text().splitlines())) == 2  # the header, and the end
    assert (ran(ag), len(set((ag.cwd / "sums").read_text().splitlines()))) == (["big", "new"], 1)


def test_so_is_one_in_a_firing_and_one_of_a_model(ag, run):
    ag.env["AG_MAX_PAYLOAD"] = "2000"
    behavior(ag, "b", 'note "$(active-graph llm --model m --via "seq 5000" hi | cksum)"')
    ag.emit("x.go")
    ag("react", "--strict")
    assert list(ag.objects().values()) == [ag.shell("seq 5000 | cksum").out.strip()]
    ag("export", "-o", "run.jsonl")
    ag("check", "run.jsonl")


def test_a_plain_run_is_still_version_1(ag, run):
    ag("call", "--name", "a", "--", "true")
    assert ag("export").lines[0] == {
        "format": "active-graph recording",
        "version": 1,
        "goal": "",
        "tags": [],
    }


def test_files_over_the_limit_are_left_and_not_recorded(ag, run):
    words = ("call", "--name", "t", "--out", "big", "--", "sh", "-c", "head -c 2000000 /dev/zero > big")
    assert "AG_MAX_VALUE" in ag(*words, env={"AG_MAX_VALUE": "1500000"}, status=2).message
    assert ((ag.cwd / "big").stat().st_size, ag.events("--type", "value.stored")) == (2_000_000, [])


@given(st.lists(st.sampled_from([b"hunter2-", b"secret", b"%2D", b"\xff", b"\xc3\xa9", b"x" * 400])), st.data())
def test_how_bytes_arrive_changes_neither_redaction_nor_chunks(parts, data):
    whole, secrets = b"".join(parts), {"hunter2-secret": "K"}
    cuts = sorted(data.draw(st.lists(st.integers(0, len(whole)))))
    pieces = [whole[start:end] for start, end in zip([0, *cuts], [*cuts, len(whole)], strict=True)]
    assert b"".join(in_stream(pieces, secrets)) == in_bytes(whole, secrets)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(values, "CHUNK_BYTES", 7)
        assert list(values.chunked(pieces)) == list(values.chunked([whole]))
        assert b"".join(values.chunked(pieces)) == whole
