"""`llm`, through the real command. `llm/test_providers.py` has the providers' finer points."""

import json

import pytest
from support.agents import behavior, script
from support.models import KEY, ModelServer, Reply
from support.stores import holding

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}


@pytest.fixture(params=["openai", "anthropic"])
def server(request, ag):
    with ModelServer() as server:
        ag.env |= getattr(server, f"{request.param}_env")
        yield server


def llm(ag, *words, **options):
    return ag("llm", "--model", "m", *words, **options)


def without_provider(ag):
    ag.env = {name: value for name, value in ag.env.items() if not name.startswith(("OPENAI_", "ANTHROPIC_"))}


def test_an_answer_is_recorded_with_its_figures_and_served_without_a_provider(ag, run, server):
    assert llm(ag, "--price", "1000/2000", "hi").out == "echo: hi\n"
    asked, answered = ag.events("--since", 1)
    assert (asked["type"], asked["payload"]) == ("llm.requested", {"model": "m", "prompt": "hi"})
    assert (answered["type"], answered["caused_by"]) == ("llm.responded", 2)
    assert answered["ctx"]["usage"] == {"input_tokens": 11, "output_tokens": 7, "total_tokens": 18}
    assert answered["ctx"]["estimated_cost_usd"] == 0.025
    assert "0.025" in ag("insights").out
    without_provider(ag)
    assert llm(ag, "--offline", "-", stdin="hi").out == "echo: hi\n"
    assert llm(ag, "--json", "hi").json == answered["payload"]
    llm(ag, "--offline", "other", status=7)
    assert len(server.requests) == 1


def test_each_part_of_the_question_makes_another_request_and_fresh_asks_again(ag, run, server):
    ag.env["AG_PRICES"] = "other=1/1,m=1000/0"
    for words in ([], ["--system", "brief"], ["--max-tokens", 5], ["--temperature", ".5"], ["--fresh"]):
        llm(ag, *words, "hi")
    llm(ag, "--temperature", "0.50", "--timeout", 9, "hi")
    assert len(server.requests) == 5
    assert "brief" in server.requests[1].text
    assert (server.requests[2].body["max_tokens"], server.requests[3].body["temperature"]) == (5, 0.5)
    assert ag.events()[-1]["ctx"]["estimated_cost_usd"] == 0.011


def test_a_busy_provider_is_tried_again_within_a_bound_and_a_failure_is_not_served(ag, run, server):
    server.queue(*[Reply("busy", status, {"retry-after": "0"}) for status in (429, 500, 503)])
    assert len(llm(ag, "hi", env={"AG_LLM_RETRIES": "1"}, status=4).warnings) == 1
    assert ag.events()[-1]["payload"]["exit"] == 4
    assert llm(ag, "hi").out == "echo: hi\n"
    assert ag.events()[-1]["ctx"]["attempts"] == 2


def test_a_silent_provider_runs_into_the_timeout(ag, run, server):
    server.queue(Reply(fault="hang"))
    assert "timed out" in llm(ag, "--timeout", "0.5", "hi", status=4).message


def test_structured_output_is_checked_and_one_that_does_not_fit_keeps_its_cost(ag, run, server):
    (ag.cwd / "schema.json").write_text(json.dumps(SCHEMA))
    server.queue('{"city": 1}', '```json\n{"city": "Oslo"}\n```')
    assert "$.city" in llm(ag, "--schema", "schema.json", "where?", status=1).message
    assert ag.events()[-1]["ctx"]["usage"]["total_tokens"] == 18
    assert llm(ag, "--schema", "schema.json", "where?").out == '{"city":"Oslo"}\n'
    (ag.cwd / "schema.json").write_text(json.dumps(SCHEMA, indent=2, sort_keys=True), "utf-16")
    assert llm(ag, "--offline", "--schema", "schema.json", "where?").json == {"city": "Oslo"}


def test_a_cut_off_answer_is_flagged_also_when_it_is_served(ag, run, server):
    server.queue(Reply("Once upon", is_cut_off=True))
    for _ in range(2):
        done = llm(ag, "--json", "--max-tokens", 2, "a story")
        assert (done.json["text"], done.json["truncated"]) == ("Once upon", True)
        assert "--max-tokens" in done.warnings[0]


def test_an_answer_that_another_limit_cut_off_is_a_failure_with_its_cost(ag, run, server):
    server.queue(Reply("def ma", is_cut_off=True))
    failed = llm(ag, "the whole file", status=1)
    assert (failed.out, "cut off" in failed.message) == ("", True)
    assert ag.events()[-1]["ctx"]["usage"]["total_tokens"] == 18
    assert llm(ag, "the whole file").out == "echo: the whole file\n"


LLM = "active-graph llm --model m --via cat"


@pytest.mark.parametrize(
    "line",
    [
        f"echo the diff | {LLM} Review",
        f"(sleep 0.5; echo the diff) | {LLM} Review",
        f"echo the diff >f; {LLM} Review <f; true",
        f"{LLM} Review <<<'the diff'; true",
        f"{LLM} Review < <(sleep 0.3; echo the diff); true",
        f"echo the diff | timeout 30 {LLM} Review",
        f"echo the diff | active-graph exec -- {LLM} Review",
        f"echo the diff >f; dash -c '{LLM} Review <f; true'",
        f"echo the diff >f; echo '{LLM} Review <f; true' >s; seq 3 | dash s",
        f"echo the diff >f; ask() {{ {LLM} $1; true; }}; ask Review <f",
        f"ask() {{ {LLM} $1; true; }}; (sleep 0.3; echo the diff) | ask Review",
        'eval "$(active-graph shell)"; echo the diff | ag_llm --model m --via cat Review',
        f"dash -c '{LLM} <<E\nReview\n\nthe diff\nE\ntrue'",
        f"printf 'Review\\n\\nthe diff' | {LLM}",
    ],
)
def test_text_that_is_piped_to_llm_alone_reaches_the_model(ag, run, line):
    done = ag.shell(line)
    assert (done.out, done.err) == ("Review\n\nthe diff\n", "")


@pytest.mark.parametrize(
    "line",
    [
        f"seq 3 | while read n; do {LLM} $n; done",
        f"seq 3 >f; while read n; do echo $({LLM} $n); done <f",
        f"seq 3 | while read n; do timeout 30 {LLM} $n | cat; done",
        f"seq 3 | active-graph exec -- sh -c 'while read n; do {LLM} $n; done'",
        f"seq 3 | xargs -n1 {LLM}",
        f"seq 3 >f; dash -c 'while read n; do {LLM} $n; done <f'",
        f"seq 3 | dash -c 'while read n; do {LLM} $n; done'",
        f"seq 2 3 >f; echo '{LLM} 1; while read n; do {LLM} $n; done' >s; dash s <f",
        f"seq 2 3 >f; echo '{LLM} 1; while read n; do {LLM} $n; done' >s; bash s <f",
        f"seq 3 | while read n; do ( {LLM} $n; true ); done",
    ],
)
def test_a_loop_round_llm_keeps_its_input(ag, run, line):
    done = ag.shell(line)
    assert (done.out, done.err) == ("1\n2\n3\n", "")


def test_llm_says_so_where_a_here_document_may_be_a_loops(ag, run):
    done = ag.shell(f"dash -c 'while read n; do {LLM} $n; done <<E\n1\n2\nE'")
    assert (done.out, "--stdin" in done.warnings[0]) == ("1\n2\n", True)


def test_llm_does_not_wait_for_a_pipe_that_its_parent_never_closes(ag, run):
    process = ag.spawn(*LLM.split()[1:], "hi")
    assert (process.wait(30), process.stdout.read()) == (0, b"hi\n")


def test_what_a_body_is_fed_is_no_part_of_its_prompt(ag, run):
    ag("behavior-add", "--name", "b", "--on", "x.go", "--", "bash", "-c", f"exec {LLM} hi >&2")
    ag.emit("x.go")
    ag("react", "--strict")
    assert ag.events("--type", "llm.requested")[0]["payload"]["prompt"] == "hi"


@pytest.mark.parametrize("words", [[" "], ["--schema", "bad.json", "hi"], ["--schema", "none.json", "hi"]])
def test_a_bad_question_costs_nothing(ag, run, server, words):
    (ag.cwd / "bad.json").write_text('{"type":"town"}')
    llm(ag, *words, status=2)
    assert server.requests == []


def test_no_secret_is_stored_from_a_prompt_an_answer_or_a_shortened_error(ag, run, server):
    token = "hunter2-" * 50 + "end"
    ag.env |= {"AG_REDACT": "TOKEN", "TOKEN": token}
    assert llm(ag, KEY).out == f"echo: {KEY}\n"
    assert llm(ag, KEY).out == f"echo: {KEY}\n"
    server.queue(Reply(f"{KEY} and {token} are wrong", status=401), json.dumps(token))
    llm(ag, "hi", status=6)
    (ag.cwd / "schema.json").write_text(json.dumps(SCHEMA))
    llm(ag, "--schema", "schema.json", "hi", status=1)
    assert holding(ag.store, KEY) == holding(ag.store, "hunter2") == []


def test_a_resumed_script_asks_once_and_checks_without_a_provider(ag, server):
    behavior(ag, "b", "active-graph llm --model m inside >&2", "--on", "object.created")
    agent = script('for n in 1 2; do note "$(active-graph llm --model m hi)"; active-graph react; test -e go; done')
    server.queue("first", "-", "second")
    ag("exec", "--key", "k", *agent, status=1)
    (ag.cwd / "go").touch()
    ag("exec", "--key", "k", *agent)
    run = ag("runs").json["run"]
    assert list(ag.objects("--run", run).values()) == ["first", "second"]
    without_provider(ag)
    assert ag("check", "-", *agent, stdin=ag("export", "--run", run).out).json["ok"]
    assert len(server.requests) == 4


def test_a_command_can_be_the_model(ag, run):
    assert "no model provider" in llm(ag, "hi", status=2).message
    ag.env |= {"AG_MODEL": "m", "AG_LLM_VIA": 'echo "$AG_LLM_MODEL $AG_LLM_SYSTEM $(cat)"'}
    assert ag("llm", "--system", "brief", "hi").out == "m brief hi\n"
    assert "exit status 3" in llm(ag, "--via", "exit 3", "hi", status=1).message


def test_commands_get_utf_8_in_any_locale(ag, run):
    behavior(ag, "b", "echo ø > said")
    ag.emit("x.go")
    ag.env |= {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert llm(ag, "--system", "é", "--via", 'echo "ø$AG_LLM_SYSTEM"', "hi").out == "øé\n"
    assert ag("call", "--name", "t", "--", "echo", "ø").out == "ø\n"
    ag("react", "--strict")
    assert (ag.cwd / "said").read_bytes() == "ø\n".encode()
