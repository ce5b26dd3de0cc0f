"""The shell library."""

import os
import shlex

import pytest
from support.cli import created, event, ndjson, until

LOAD = "set -eu; source <(active-graph shell)\n"
# From here on no call can start a process of its own.
ONLY_RESIDENT = LOAD + "ag_open; _ag_program=(false)\n"


@pytest.fixture(autouse=True)
def home(ag):
    (ag.cwd / "tmp").mkdir()
    ag.env["TMPDIR"] = str(ag.cwd / "tmp")
    return ag.cwd / "tmp"


@pytest.mark.parametrize(
    "line",
    [
        "events",
        "events --limit 1 --type 'x.a'",
        "events --run r1700000000-abcd",
        "events --colour",
        "graph --dir nowhere",
        "explain --obj \"$(printf 'a\\n\\033[1m%%s é')\"",
        "emit --type x.a --payload '' --actor ''",
        "emit --type x.a --idem k --payload@payload.json",
        "emit --type x.a --idem k --payload - < payload.json",
        "emit-batch < batch.ndjson",
        "emit-batch < <(echo '{'; yes)",
        "replay --strict < /dev/null",
        "events | head -1",
        "events --limit 1 > /dev/full",
    ],
)
def test_a_function_prints_and_exits_as_its_command_does(ag, run, line):
    ag.batch(created("a"), event("x.a", {"text": "é \\ %s\n"}, idem="k"), *[event("x.b", {"n": "x" * 500})] * 500)
    (ag.cwd / "payload.json").write_text('{"text": "other"}')
    (ag.cwd / "batch.ndjson").write_text(ndjson([event("x.a", idem="k")] * 3000))
    name, _, rest = line.partition(" ")
    report = " && echo ok || echo status $?"
    process = ag.shell(f"active-graph {line}{report}")
    function = ag.shell(f"{ONLY_RESIDENT}ag_{name.replace('-', '_')} {rest}{report}")
    assert function.out == process.out
    assert function.err == process.err or "/dev/full" in line


def test_calls_in_substitutions_pipelines_and_background_jobs_get_their_own_answers(ag, run):
    script = """
    for job in $(seq 20); do
      (for n in $(seq 20); do
        echo "$job $n $(echo '{"job":'$job',"n":'$n'}' | ag_emit --type x.a --payload -)"
      done > "out.$job") &
    done
    wait
    ag_events --type x.a --limit 5 | ag_emit_batch > /dev/null
    cat out.*"""
    printed = [line.split(" ") for line in ag.shell(ONLY_RESIDENT + script).out.splitlines()]
    stored = {e["seq"]: e["payload"] for e in ag.events("--since", 1)}
    assert (len(printed), len(stored)) == (400, 405)
    for job, n, answer in printed:
        assert stored[int(answer.split('"seq":')[1].split(",")[0])] == {"job": int(job), "n": int(n)}


def test_each_call_sees_the_variables_and_the_folder_of_that_moment(ag):
    del ag.env["AG_DIR"]
    script = """
    mkdir one two
    cd one; AG_RUN=$(ag_run_start | cut -d'"' -f4); ag_emit --type x.a --payload@<(echo '{}')
    AG_MAX_PAYLOAD=2 ag_emit --type x.a --payload '{"a":1}' || echo $?
    cd ../two; ag_runs
    ag_open ../one/.activegraph; cd /; ag_react; ag_events | wc -l
    ag_close; cd - > /dev/null; ag_runs"""
    lines = ag.shell(LOAD + script).lines
    assert [lines[0]["seq"], lines[1], lines[2]["quiesced"], *lines[3:]] == [2, 2, True, 2]


@pytest.mark.parametrize("ending", ['ag_close; test -z "$(ls $TMPDIR)"', "exit", "kill -9 $$"])
def test_the_resident_process_ends_with_the_shell(ag, run, home, ending):
    ag.shell(f"{LOAD}ag_runs; test -p $TMPDIR/*/tickets; {ending}", status=-9 if "kill" in ending else 0)
    until(lambda: not os.listdir(home) and not list(ag.store.glob("*-wal")))


def test_a_killed_resident_process_is_replaced_and_a_killed_caller_stores_nothing(ag, run):
    script = f"""
    ag_open
    kill -9 $(ps -ww -o pid=,args= -A | awk -v mine="--resident $$:" 'index($0, mine) && !/awk/ {{print $1}}')
    sleep 0.2
    ag_emit --type x.a --payload '{{}}'
    set -m
    (echo {shlex.quote(ndjson([event("x.cut")]))}; sleep 60) | ag_emit_batch &
    sleep 0.5; kill -9 %%; wait 2> /dev/null
    ag_emit --type x.b --payload '{{}}'; ag_close"""
    ag.shell(LOAD + script)
    assert [e["type"] for e in ag.events()] == ["run.started", "x.a", "x.b"]


def test_secrets_that_are_not_exported_are_redacted_by_a_process_of_its_own_too(ag, run):
    script = """OPENAI_API_KEY=sk-0123456789abcdef PASSWORD=correct-horse-battery AG_REDACT=UNSET,PASSWORD
    IFS=x; ag_call --name t -- echo "$OPENAI_API_KEY $PASSWORD" """
    assert ag.shell(LOAD + script).out == "sk-0123456789abcdef correct-horse-battery\n"
    assert ag.events()[-1]["payload"]["stdout"] == "[REDACTED:OPENAI_API_KEY] [REDACTED:PASSWORD]\n"


def test_tracing_shows_no_key_and_stays_on(ag, run):
    script = "set -x; ag_emit --type x.a --payload '{}'; ag_call --name t -- true; ag_close; : still"
    traced = ag.shell(LOAD + script, env={"OPENAI_API_KEY": "sk-0123456789abcdef"}).err
    assert "sk-0123" not in traced
    assert traced.endswith("+ : still\n")


@pytest.mark.parametrize("option", ["nocasematch", "nocaseglob", "failglob", "extglob"])
def test_the_shells_options_change_nothing(ag, run, option):
    script = """echo '{"type":"x.a","payload":{}}' | ag_emit_batch > /dev/null; ag_events"""
    assert len(ag.shell(f"shopt -s {option}; {ONLY_RESIDENT}{script}").lines) == 2


@pytest.mark.parametrize("printed", ["a\\n", "", "a\\nb", "no end", "\\0\\377%%s\\n", "%9999s"])
def test_a_served_call_needs_no_process_and_prints_the_same_bytes(ag, printed):
    calls = f"""for i in 1 2; do
      ag_call --name t --ok-exit 3 -- sh -c 'echo >>made; printf "{printed}"; exit 3' </dev/null | od -c
      echo "${{PIPESTATUS[0]}}"
    done; exit 9"""
    made = ag("exec", "--key", "k", "--", "bash", "-c", LOAD + calls, status=9)
    served = ag("exec", "--run", "key:k", "--", "bash", "-c", ONLY_RESIDENT + calls, status=9)
    assert served.out == made.out
    assert served.out.endswith("3\n")
    assert (ag.cwd / "made").read_text() == "\n\n"


def test_a_call_that_is_not_served_or_that_read_its_input_gets_the_callers_own_process(ag):
    script = """export OWN=mine
    for i in $(seq $1); do ag_call --name t -- sh -c 'echo $OWN $AG_STEP'; done
    seq 100000 | ag_call --name count --key c -- wc -l; echo "${PIPESTATUS[0]}"
    echo in | ag_call --name cat --stdin -- cat; exit 9"""
    first, second = (
        ag("exec", "--key", "k", "--no-strict", "--", "bash", "-c", LOAD + script, "-", n, status=9) for n in (1, 2)
    )
    one, two, *rest = second.out.splitlines()
    assert first.out.splitlines() == [one, *rest]
    assert rest == ["100000", "0", "in"]
    assert two.startswith("mine ")
    assert two != one


@pytest.mark.parametrize("output", ["| true", ">&-", "> >(true)"])
def test_a_script_whose_call_had_no_reader_goes_on_when_that_call_is_served(ag, output):
    script = f"set -o pipefail; ag_call --name t -- sh -c 'sleep 0.1; echo hi' {output}; exit 9"
    for _ in range(3):
        ag("exec", "--key", "k", "--", "bash", "-c", LOAD + script, status=9)


def test_the_library_can_be_saved_and_sourced_from_a_file(ag, run):
    (ag.cwd / "library.sh").write_text(ag("shell").out)
    ag.shell("source library.sh; ag_emit --type x.a --payload '{\"n\":1}'")
    assert [found["payload"] for found in ag.events("--type", "x.a")] == [{"n": 1}]
