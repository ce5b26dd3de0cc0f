"""What a resume does with each kind of step (docs/reference/steps.md), and the options of `call` and `exec`."""

import json
import os
import pty
import re
import signal
from urllib.parse import quote, quote_plus

import pytest
from support.agents import PRELUDE, behavior, ran, script
from support.cli import TIMEOUT_S, until
from support.models import ModelServer, Reply
from support.packs import load, policy, write_pack
from support.stores import holding

BRANCH = 'if ! ask probe; then ask make; rm -f broken.probe; [ -e go ] || eval "$STOP"; ask notify; fi'
SLOW = "sh -c 'echo pay >> ran; until [ -e done ]; do sleep 0.02; done; echo paid'"


def attempt(ag, agent, *options, **more):
    return ag("exec", "--key", "k", *options, *script(agent), **more)


def touch(ag, *names):
    for name in names:
        (ag.cwd / name).touch()


def checks_clean(ag, agent):
    ag("export", "--run", ag("runs", "--tag", "key:k").json["run"], "-o", "run.jsonl")
    return ag("check", "run.jsonl", *script(agent)).json["ok"]


def killed_in(ag, agent, *options):
    process = ag.spawn("exec", "--key", "k", *options, *script(agent), start_new_session=True)
    until(lambda: ran(ag))
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate()


@pytest.mark.parametrize("stop", ["kill -9 $$", "kill -TERM $PPID; sleep 9 >&- 2>&- & wait", "exit 130", "ask guarded"])
def test_a_failure_that_an_interrupted_script_went_on_from_is_served(ag, on_each, stop):
    write_pack(ag, policy("approval", "guarded", ["call"]))
    touch(ag, "broken.probe")
    agent = f"active-graph pack-load guard > /dev/null; {BRANCH}"
    assert attempt(ag, agent, env={"STOP": stop}, status=None).status in (137, 143, 130, 8)
    touch(ag, "go")
    (warning,) = attempt(ag, agent).warnings[-1:]
    assert "'probe'" in warning
    assert "--retry-failed" in warning
    assert ran(ag) == ["probe", "make", "notify"]


@pytest.mark.parametrize(("stop", "options"), [("exit 1", ()), ("kill -9 $$", ("--retry-failed",))])
def test_otherwise_it_runs_again_and_what_is_left_unused_is_named(ag, stop, options):
    touch(ag, "broken.probe")
    attempt(ag, BRANCH, env={"STOP": stop}, status=None)
    assert "'make' (seq 4) was not used" in attempt(ag, BRANCH, *options).warnings[-1]
    assert ran(ag) == ["probe", "make", "probe"]
    assert checks_clean(ag, BRANCH)


def test_a_failure_of_the_script_between_two_kills_lets_it_run_again(ag):
    touch(ag, "broken.a")
    for stop in ("kill -9 $$", "exit 1", "kill -9 $$"):
        attempt(
            ag, "[ -z $EARLY ] || kill -9 $$; ask a || ask b; eval $STOP", env={"STOP": stop, "EARLY": ""}, status=None
        )
    assert ran(ag) == ["a", "b", "a"]


def test_failures_that_were_only_tried_again_are_skipped_and_the_last_one_runs_again(ag):
    agent = """until ask poll; do echo waited; [ $(wc -l < ran) -lt 2 ] || rm broken.poll; done
    ask last || [ -e go ] || kill -9 $$"""
    touch(ag, "broken.poll", "broken.last")
    attempt(ag, agent, status=137)
    touch(ag, "go")
    assert attempt(ag, agent).out == "poll 3\n"
    assert ran(ag) == ["poll"] * 3 + ["last"] * 2
    assert checks_clean(ag, agent)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_call_that_is_still_running_is_waited_for(ag, on_each, number):
    agent = f"echo try >> tries; active-graph call --name pay -- {SLOW}; ask after"
    first = ag.spawn("exec", "--key", "k", *script(agent))
    until(lambda: ran(ag))
    first.send_signal(number)
    first.wait()
    second = ag.spawn("exec", "--key", "k", *script(agent))
    assert b"still running" in second.stderr.readline()
    touch(ag, "done")
    assert second.communicate(timeout=TIMEOUT_S)[0] == b"paid\nafter 1\n"
    assert ran(ag) == ["pay", "after"]
    assert checks_clean(ag, agent)


def test_so_is_one_of_a_firing(ag, on_each):
    ag.env["AG_RUN"] = ag.start()
    behavior(ag, "b", f"active-graph call --name pay -- {SLOW} >> seen; note paid")
    ag.emit("x.go")
    first = ag.spawn("react")
    until(lambda: ran(ag))
    first.kill()
    second = ag.spawn("react", "--strict")
    until(lambda: len(ag.events("--type", "behavior.started")) == 2)
    touch(ag, "done")
    assert second.wait(TIMEOUT_S) == 0
    assert (ran(ag), list(ag.objects().values())) == (["pay"], ["paid"])
    ag("export", "-o", "run.jsonl")
    ag("check", "run.jsonl")


def test_each_try_of_a_step_has_the_same_id_and_each_step_its_own(ag):
    step = "active-graph call --name t -- sh -c 'echo $AG_STEP >> ran; test -e go'"
    agent = f"{step} || {step}; {step} & {step} & wait"
    attempt(ag, agent, status=1)
    touch(ag, "go")
    attempt(ag, agent)
    ag("exec", *script(step))
    ids = ran(ag)
    assert (len(set(ids[:3])), len(set(ids)), len(ids)) == (1, 4, 6)
    assert all(re.fullmatch("[0-9a-f]{32}", step_id) for step_id in ids)


@pytest.mark.parametrize("how", ["--answer", "--retry"])
def test_once_stops_the_script_until_a_person_has_settled_the_call(ag, on_each, how):
    agent = f"active-graph call --name pay --once -- {SLOW} || true; ask after || true"
    killed_in(ag, agent)
    touch(ag, "done")
    for _ in range(2):
        hint = attempt(ag, agent, status=8).error["hint"]
    assert ran(ag) == ["pay"]
    (line,) = (line for line in re.findall("`(.*?)`", hint) if how in line)
    ag.shell(line, env={"AG_DIR": "elsewhere"})
    assert "is known" in ag.shell(line, status=2).message
    assert attempt(ag, agent).out == ("TEXTafter 1\n" if how == "--answer" else "paid\nafter 1\n")
    assert ran(ag) == ["pay"] * (1 if how == "--answer" else 2) + ["after"]
    assert checks_clean(ag, agent)


def test_once_takes_a_timeout_for_unknown_and_a_failure_for_known(ag, run):
    attempt(ag, f"until active-graph call --name pay --once --timeout 0.2 -- {SLOW}; do :; done", status=8)
    for status in (124, 8):  # outside exec too
        ag.shell(f"active-graph call --name pay --once --timeout 0.2 -- {SLOW}", status=status)
    ag("settle", 2, "--answer", "-", stdin="by hand\n")
    assert ag.shell(f"active-graph call --name pay --once -- {SLOW}").out == "by hand\n"
    for _ in range(2):
        ag("call", "--name", "t", "--once", "--", "sh", "-c", "echo t >> ran; false", status=1)
    assert ran(ag) == ["pay", "pay", "t", "t"]


def test_a_key_names_a_step_with_or_without_exec(ag, run):
    send = "active-graph call --name send --key invoice-$N -- sh -c 'echo $0 >> ran; echo $0' $RANDOM$$"
    first = attempt(ag, f"{send}; test -e go", env={"N": "1"}, status=1).out
    touch(ag, "go")
    assert attempt(ag, f"{send}; test -e go", env={"N": "1"}).out == first
    ag.env["N"] = "1"
    assert checks_clean(ag, f"{send}; test -e go")
    assert len({ag.shell(send, env={"N": n}).out for n in "2232"}) == 2
    assert len(ran(ag)) == 3


@pytest.mark.parametrize("at_first", ["--ok-exit 0,3", ""])
def test_a_status_of_ok_exit_is_an_answer(ag, run, at_first):
    agent = "active-graph call --name t $OK -- sh -c 'echo t >> ran; exit 3' || echo $?; test -e go"
    attempt(ag, agent, env={"OK": at_first}, status=1)
    touch(ag, "go")
    assert attempt(ag, agent, env={"OK": "--ok-exit 3"}).json == 3
    for _ in range(2):
        assert ag.shell(agent, env={"OK": "--ok-exit 3"}).json == 3
    assert ran(ag) == ["t", "t"]


@pytest.mark.parametrize("stop", ["true", "kill -9 $$"])
def test_ok_exit_does_not_serve_a_failure_a_second_time(ag, stop):
    call = "active-graph call --name t {} -- sh -c 'echo t >> ran; exit 3'"
    agent = f"{call.format('')} || ask next; [ -e go ] || {stop}; {call.format('--ok-exit 3')} || true"
    if stop != "true":
        attempt(ag, agent, status=137)
        touch(ag, "go")
    attempt(ag, agent)
    assert ran(ag) == ["t", "next", "t"]
    assert checks_clean(ag, agent)


def test_a_script_that_failed_at_a_refused_call_was_not_interrupted(ag):
    touch(ag, "broken.flaky")
    agent = "ask flaky || true; ask next; active-graph call --offline --name last -- true || test -e go"
    attempt(ag, agent, status=1)
    touch(ag, "go")
    (ag.cwd / "broken.flaky").unlink()
    attempt(ag, agent)
    assert ran(ag) == ["flaky", "next", "flaky"]


VARYING = {
    "uuid": "$(python -c 'import uuid; print(uuid.uuid4())')",
    "time": "$(python -c 'import datetime as d; print(d.datetime.now().isoformat())')",
    "tmp": "$(mktemp -u)",
    r"pid=\d+": "pid=$$",
}


@pytest.mark.parametrize("mask", VARYING)
@pytest.mark.parametrize("from_the_start", [True, False])
def test_a_mask_is_kept_with_the_run_and_its_recording(ag, mask, from_the_start):
    agent = f'ask a "at {VARYING[mask]}"; note "at {VARYING[mask]}"; test -e go'
    attempt(ag, agent, *["--mask", mask] * from_the_start, status=1)
    touch(ag, "go")
    assert attempt(ag, agent, *["--mask", mask] * (not from_the_start)).warnings == []
    assert (ran(ag), len(ag.objects("--run", ag("runs").json["run"]))) == (["a"], 1)
    assert checks_clean(ag, agent)
    assert ag("check", "run.jsonl", *script(agent.replace("at ", "by ", 1)), status=7)


def test_the_starting_folder_needs_no_mask(ag):
    agent = 'ask a "$PWD/in" "${PWD}x"; note "$PWD"; ask b "$(active-graph call --name where -- pwd)"; test -e go'
    for name in ("one", "two"):
        (ag.cwd / name).mkdir()
    (ag.cwd / "agent").write_text(PRELUDE + agent.replace(' "${PWD}x"', ""))
    ag.shell("cd one; active-graph exec --key k -- bash ../agent", status=1)
    ag.shell("cd two; touch go; active-graph exec --key k -- bash ../agent")
    assert not (ag.cwd / "two" / "ran").exists()
    assert len(ag.objects("--run", ag("runs").json["run"])) == 1


def test_an_approval_covers_what_the_masks_of_its_time_match(ag, run):
    load(ag, policy("approval", "pay", ["call"]))
    agent = script('ask pay "id=$$" "$AMOUNT"')
    ag("exec", "--mask", r"id=\d+", *agent, env={"AMOUNT": "5"}, status=8)
    ag("approve", "p1", "--by", "reviewer")
    ag("exec", "--mask", r"\d+", *agent, env={"AMOUNT": "500"}, status=8)
    ag("reject", "p2")
    assert ran(ag) == []


def test_with_a_mask_an_approved_call_is_made_though_its_text_varies(ag, run):
    load(ag, policy("approval", "pay", ["call"]))
    ag("exec", "--mask", r"id=\d+", *script('ask pay "id=$$"'), status=8)
    ag("approve", "p1", "--by", "reviewer")
    ag("exec", *script('ask pay "id=$$"'))
    assert ran(ag) == ["pay"]


def test_strict_stops_before_a_call_in_the_place_of_a_recorded_one(ag):
    agent = 'ask a; ask send "to $WHO now" || true; ask after; test -e go'
    attempt(ag, agent, env={"WHO": "ann"}, status=1)
    touch(ag, "go")
    assert "to [-ann-]{+bob+} now" in attempt(ag, agent, env={"WHO": "bob"}, status=7).message
    assert ran(ag) == ["a", "send", "after"]
    (warning,) = attempt(ag, agent, "--no-strict", env={"WHO": "bob"}).warnings
    assert "'send' (seq 4) was not used" in warning
    assert "[-ann-]{+bob+}" in warning


def test_strict_lets_failures_run_again_and_parallel_steps_come_in_any_order(ag):
    agent = """for n in 1 2; do if ask item$n; then ask post$n; else failed=1; fi; done; [ -z ${failed-} ]
    seq $COUNT | sort -r | xargs -P3 -n1 active-graph call --name p -- sh -c 'sleep 0.3'; test -e go"""
    touch(ag, "broken.item1")
    attempt(ag, agent, "--strict", env={"COUNT": "3"}, status=1)
    (ag.cwd / "broken.item1").unlink()
    attempt(ag, agent, "--strict", env={"COUNT": "3"}, status=1)
    touch(ag, "go")
    assert attempt(ag, agent, "--strict", env={"COUNT": "5"}).warnings == []


def test_a_child_without_a_key_is_resumed_with_its_parent(ag):
    agent = "echo $(active-graph exec -- bash -c 'ask a; active-graph exec -- bash -c \"ask b\"'); test -e go"
    first = attempt(ag, agent, status=1).out
    touch(ag, "go")
    assert (attempt(ag, agent).out, ran(ag)) == (first, ["a", "b"])
    assert checks_clean(ag, agent)


@pytest.mark.parametrize("way", ["ask api $T", "ask api < /dev/null", "active-graph llm --model m --via cat $T"])
def test_a_marker_does_not_go_into_a_live_call(ag, way):
    ag.env |= {"AG_REDACT": "TOKEN", "TOKEN": "made-up-0123456789"}
    agent = f"export T=$(active-graph call --name login -- printenv TOKEN); test -e go; {way}"
    attempt(ag, agent, status=1)
    touch(ag, "go")
    assert "[REDACTED:TOKEN]" in attempt(ag, agent, env={"TOKEN": ""}, status=7).err
    attempt(ag, agent)


@pytest.mark.parametrize("encode", [quote, quote_plus, lambda text: quote(quote(text, safe="")).lower()])
def test_a_secret_is_found_percent_encoded(ag, run, encode):
    ag.env |= {"AG_REDACT": "TOKEN", "TOKEN": (secret := "1/madeup+tökén =0123456789")}
    ag("call", "--name", "t", "--", "echo", f"?t={encode(secret)}&x")
    assert ag.events()[-1]["payload"]["stdout"].startswith("?t=[REDACTED:TOKEN:")
    assert holding(ag.store, "madeup") == []


def test_llm_adds_piped_text_to_the_prompt(ag, run):
    words = ("llm", "--model", "m", "--via", "cat", "--stdin")
    assert [ag(*words, "Sum up:", stdin=text).out for text in "ab"] == ["Sum up:\n\na\n", "Sum up:\n\nb\n"]
    assert ag(*words, stdin="alone").out == "alone\n"


@pytest.mark.parametrize(("stop", "asked"), [("exit 1", 2), ("kill -9 $$", 1)])
def test_an_empty_answer_is_asked_again_only_after_the_script_has_failed(ag, stop, asked):
    agent = f"active-graph llm --model m --via 'echo m >> ran; echo \" \"' hi; ask a; [ -e go ] || {stop}"
    attempt(ag, agent, status=None)
    touch(ag, "go")
    attempt(ag, agent)
    assert ran(ag).count("m") == asked
    assert checks_clean(ag, agent)


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
@pytest.mark.parametrize("text", ["", None])
def test_an_answer_that_was_cut_off_empty_fails_and_is_paid_for(ag, run, provider, text):
    ag("budget", "--cost", 1)
    with ModelServer(lambda _: Reply(text, is_cut_off=True, input_tokens=0, output_tokens=700)) as server:
        ag.env |= getattr(server, f"{provider}_env")
        statuses = [ag("llm", "--model", "m", "--price", "0/1000", f"q{n}", status=None).status for n in range(5)]
    assert statuses == [1, 1, 6, 6, 6]


def test_a_total_above_its_parts_counts_and_an_unpriced_call_warns(ag, run):
    usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 115}
    ag("budget", "--cost", 1)
    with ModelServer(lambda _: Reply(body={"choices": [{"message": {"content": "a"}}], "usage": usage})) as server:
        ag.env |= server.openai_env
        assert ag("llm", "--model", "m", "--price", "0/1000", "one").warnings == []
        assert ag("budget").json["used"].items() >= {"tokens": 115, "cost": 0.105}.items()
        assert "no token counts" in ag("llm", "--model", "m", "--via", "cat", "--price", "1/1", "two").warnings[0]
        behavior(ag, "b", "active-graph llm --model m --via cat --price 1/1 three >&2")
        ag.emit("x.go")
        assert "no token counts" in ag("react").warnings[0]


def test_a_gate_asks_afresh_for_each_change_and_a_check_tells_it_the_same(ag):
    manifest = """policies = [{ kind = "note", actions = ["create"], gates = ["tests"] }]
    tools.test.run = ["sh", "-c", "echo test >> ran; test -e green"]
    gates.tests.function = "g:tests"
    """
    path = write_pack(ag, g="def tests(context):\n    context.tool('test', '')\n")
    (path / "pack.toml").write_text(manifest + 'pack = { name = "guard", version = "1.0.0" }')
    agent = "active-graph pack-load guard; touch green; note 1; rm green; ! note 2; touch green; note 3"
    attempt(ag, agent)
    assert (ran(ag), list(ag.objects("--run", ag("runs").json["run"]).values())) == (["test"] * 3, ["1", "3"])
    assert checks_clean(ag, agent)
    assert len(ran(ag)) == 3


def test_a_tool_loop_keeps_the_failure_that_its_model_was_shown(ag, run):
    load(
        ag,
        """[prompts.go]
        text = "Fix it."
        [tools.test]
        run = ["sh", "-c", "echo test >> ran; exit 1"]
        [behaviors.fix]
        on = "x.go"
        llm = { prompt = "go", tools = ["test"] }""",
    )
    model = """if ! grep -q Result; then echo '{"tool":"test"}'; else test -e up && echo '{"answer":"red"}'; fi"""
    ag.env |= {"AG_MODEL": "m", "AG_LLM_VIA": model}
    ag.emit("x.go")
    assert ag("react").json["failed"] == 1
    touch(ag, "up")
    ag("react", "--retry-failed", "--strict")
    assert ran(ag) == ["test"]


def test_a_packs_command_that_reads_the_clock_is_a_step(ag):
    agent = """active-graph pack-load beliefs; active-graph pack-load narrative
    active-graph beliefs observe "I like tea."; active-graph beliefs tick --by 1d
    active-graph narrative reflect "I broke the build."; sleep 1.1; test -e go"""
    first = attempt(ag, agent, status=1).out
    touch(ag, "go")
    assert attempt(ag, agent).out == first
    assert checks_clean(ag, agent)


def test_a_command_with_a_timeout_can_read_the_terminal(ag, run):
    pid, terminal = pty.fork()
    if not pid:
        line = "active-graph call --name t --timeout 30 -- sh -c 'read a; echo got $a'; read b; echo then $b"
        os.execvpe("sh", ["sh", "-c", line], ag.env)
    os.write(terminal, b"one\ntwo\n")
    shown = b""
    while b"then" not in shown:
        shown += os.read(terminal, 1000)
    assert os.waitpid(pid, 0)[1] == 0
    assert ag.events()[-1]["payload"]["stdout"] == "got one\n"


def test_a_runs_notes_are_redacted_copied_and_erased(ag, postgres):
    ag.env |= {"AG_REDACT": "TOKEN", "TOKEN": "made-up-0123456789"}
    ag("exec", "--mask", "telltale", "--", "true", "made-up-0123456789")
    run, url = ag("runs").json["run"], postgres.new_store()
    ag("copy", "--to", url)
    assert holding(ag.store, "made-up") == []
    header = ag("export", "--run", run, env={"AG_URL": url}).out.partition("\n")[0]
    assert json.loads(header)["masks"] == ["telltale"]
    ag("purge", "--run", run, env={"AG_URL": url})
    ag("copy", "--to", "back", env={"AG_URL": url})
    ag("purge", "--run", run)
    assert holding(ag.store, "telltale") == holding(ag.cwd / "back", "telltale") == []


def test_once_also_stops_at_an_unsettled_call_whose_request_has_changed(ag):
    agent = f"active-graph call --name pay --once -- {SLOW} $$"
    killed_in(ag, agent)
    touch(ag, "done")
    assert "--mask" in attempt(ag, agent, status=8).message
    assert ran(ag) == ["pay"]


def test_an_attempt_that_comes_to_no_step_does_not_lose_the_path(ag):
    touch(ag, "broken.probe")
    attempt(ag, BRANCH, env={"STOP": "kill -9 $$"}, status=137)
    ag("exec", "--run", "key:k", *script("./mistyped"), status=127)
    touch(ag, "go", "broken.probe")
    attempt(ag, BRANCH)
    assert ran(ag) == ["probe", "make", "notify"]
