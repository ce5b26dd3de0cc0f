"""Which turns of a tool loop are served, which are skipped, and where a resume stops."""

import os
import pty
import select
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from support.cli import ROOT, TIMEOUT_S
from support.loops import killed, killed_in_tool
from support.models import ModelServer, Reply
from support.recorded import effects, exported, script, warnings_in


class Agent:
    """A script on tests/loop_agents/talk.py. `asked` are the turns that the model has answered."""

    def __init__(self, ag, model):
        self.ag, self.model, self.asked, self.argv = ag, model, [], []
        self._hang_at, self._hanging = None, threading.Event()
        model.default = self._reply
        shutil.copy(ROOT / "tests" / "loop_agents" / "talk.py", ag.cwd)

    def _reply(self, request):
        messages = request.body["messages"]
        task = next(message["content"] for message in messages if message["role"] == "user").split()
        turn = [*task, "say:done"][min(sum(message["role"] == "assistant" for message in messages), len(task))]
        if turn == self._hang_at:
            self._hang_at = None
            self._hanging.set()
            return Reply(fault="hang")
        self.asked.append(turn)
        if turn.startswith("say:"):
            return turn.removeprefix("say:")
        return Reply(
            None, calls=[(name, {"task": "dig say:gold"} if name == "helper" else {}) for name in turn.split("+")]
        )

    def write(self, text):
        self.argv = ["--", *script(self.ag, f"from talk import *\n{text}")]

    def killed_at(self, turn, *args):
        self._hang_at = turn
        self._hanging.clear()
        killed(self.ag, self._hanging.is_set, *args, *self.argv)

    def killed_in(self, tool, *args):
        killed_in_tool(self.ag, tool, *args, *self.argv)

    def resumed(self, *args, status=0):
        return self.ag("exec", "--key", "k", *args, *self.argv, status=status)

    def passes_its_check(self):
        return self.ag("check", exported(self.ag), *self.argv).json["ok"]

    @property
    def effects(self):
        return " ".join(effects(self.ag))

    @property
    def results(self):
        return self.model.requests[-1].results


@pytest.fixture
def agent(ag, model):
    return Agent(ag, model)


@pytest.mark.parametrize("use", ["as_step", "lambda name: 'It says: ' + as_step(name, 'shop')"])
@pytest.mark.parametrize("options", [[], ["--continue"]])
def test_a_turn_whose_tools_were_all_steps_is_replayed_exactly(agent, use, options):
    agent.write(f"messages = opening('pay+bill mail ship')\nconverse(messages, {use})\nprint(len(messages))")
    agent.killed_at("ship")
    done = agent.resumed(*options)
    assert (done.out, warnings_in(done), agent.effects) == ("10\n", [], "pay bill mail ship")


def test_a_function_that_is_a_step_is_known_before_its_first_call(agent):
    agent.write(
        "from activegraph_cli import step\n"
        "@step\n"
        "def pay(): return plain('pay')\n"
        "print(converse(opening('pay'), lambda name: (Path('stall.wait').exists() and plain('wait'), pay())[1]))"
    )
    agent.killed_in("wait")
    assert (agent.resumed().out, agent.effects) == ("done\n", "wait pay")


def test_a_step_beside_a_plain_tool_does_not_make_that_a_step(agent):
    agent.write("print(converse(opening('pay mail ship post'), between=lambda messages: as_step('log')))")
    agent.killed_at("ship")
    assert agent.resumed(status=8).message.endswith("again: pay, mail")
    agent.resumed("--continue")
    assert agent.effects == "pay log mail log ship log post log"
    assert agent.passes_its_check()


def test_a_mixed_turn_keeps_its_steps_and_its_events(agent):
    agent.write(
        "def use(name):\n"
        "    subprocess.run(['active-graph', 'emit', '--type', 'x.used', '--payload', '{}'], stdout=-3)\n"
        "    return as_step(name) if name == 'pay' else plain(name)\n"
        "print(converse(opening('pay+mail pay+post pay'), use))"
    )
    agent.killed_in("post")
    agent.resumed("--continue")
    assert agent.effects == "pay mail pay post pay"
    assert [result[:7] for result in agent.results] == ["did pay", "mail is", "did pay", "This to", "did pay"]
    assert len(agent.ag.events("--run", "key:k", "--type", "x.used")) == 5
    assert agent.passes_its_check()


@pytest.mark.parametrize("options", [[], ["--continue"]])
def test_a_tool_that_is_an_http_request_is_a_step(agent, options):
    with ModelServer(lambda request: Reply(body={"receipt": len(shop.requests)})) as shop:
        post = f"lambda name: urllib.request.urlopen('{shop.url}/' + name, b'{{}}').read().decode()"
        agent.write(f"print(converse(opening('pay mail ship'), {post}))")
        agent.killed_at("ship", "--http", shop.address)
        assert ("skipped 2 turns" if options else "pay runs again, and is served") in agent.resumed(*options).err
        assert agent.passes_its_check()
    assert [request.path for request in shop.requests] == ["/pay", "/mail", "/ship"]
    assert agent.results == [f'{{"receipt": {n}}}' for n in (1, 2, 3)]


def test_a_tool_that_only_reads_from_a_named_host_is_no_step(agent):
    class Quiet(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Quiet, directory=agent.ag.cwd)) as files:
        threading.Thread(target=files.serve_forever, args=(0.01,), daemon=True).start()
        host = f"127.0.0.1:{files.server_port}"
        use = f"lambda name: plain(name) and urllib.request.urlopen('http://{host}/effects').read().decode()"
        agent.write(f"converse(opening('pay mail'), {use})")
        agent.killed_at("mail", "--http", host)
        assert agent.resumed(status=8).message.endswith("again: pay")
        files.shutdown()


def test_a_tool_that_finished_beside_one_that_raised_does_not_run_again(agent):
    agent.write("print(converse(opening('pay+fail mail'), lambda name: 1 / 0 if name == 'fail' else plain(name)))")
    agent.resumed(status=1)
    agent.resumed(status=8)
    assert (agent.resumed("--continue").out, agent.effects) == ("done\n", "pay mail")


def test_nor_does_one_beside_a_step_that_was_held(agent):
    agent.write(
        "from activegraph_cli import step\n"
        "pay = step(lambda: plain('pay'), name='pay')\n"
        "converse(opening('mail+pay'), lambda name: pay() if name == 'pay' else plain(name))"
    )
    agent.resumed("--approve", "pay", status=8)
    agent.ag("approve", "--run", "key:k", agent.ag("pending", "--run", "key:k").json["patch"], "--by", "me")
    assert "the turn of mail cannot be skipped" in agent.resumed("--continue", status=8).message
    assert agent.effects == "mail"


@pytest.mark.parametrize("turn", ["helper+helper", "helper+post"])
def test_a_turn_with_an_unfinished_subagent_and_more_is_continued_and_checked(agent, turn):
    agent.write(
        "def helper():\n"
        "    try: return converse(opening('dig say:gold', 'Help.'))\n"
        "    except OSError: return 'It failed.'\n"
        f"print(converse(opening('{turn} ship'), lambda name: helper() if name == 'helper' else plain(name)))"
    )
    agent.killed_at("say:gold")
    assert agent.resumed("--continue").out == "done\n"
    assert agent.effects == ("dig dig ship" if turn == "helper+helper" else "dig ship")
    assert agent.passes_its_check()


def test_workers_with_the_same_task_each_keep_their_turns(agent):
    agent.write(
        "import threading\n"
        "from concurrent.futures import ThreadPoolExecutor\n"
        "together = threading.Barrier(3)\n"
        "def use(name):\n"
        "    result = plain(name)\n"
        "    if together.wait() == 0 and name == 'mail': plain('all')\n"
        "    together.wait()\n"
        "    return result\n"
        "with ThreadPoolExecutor() as pool:\n"
        "    print(*pool.map(lambda _: converse(opening('pay mail ship'), use), range(3)))"
    )
    agent.killed_in("all")
    assert agent.resumed("--continue").err.count("skipped 2 turns") == 3
    assert (agent.effects, len(agent.asked)) == ("pay pay pay mail mail mail all ship ship ship", 12)


def test_a_changed_opening_names_the_tools_and_no_strict_does_not_repeat_them(agent):
    agent.write("converse(opening('pay mail', 'Files: ' + ' '.join(sorted(map(str, Path().glob('eff*'))))))")
    agent.killed_at("mail")
    stop = agent.resumed("--continue", status=7).error
    assert ("would run pay again" in stop["message"], "--mask REGEX" in stop["hint"]) == (True, True)
    agent.resumed("--no-strict", status=7)
    agent.resumed("--mask", "Files:.*")
    assert agent.effects == "pay mail"


@pytest.mark.parametrize("is_there", [True, False])
def test_a_password_that_a_tool_read_comes_from_its_file_or_stops(agent, is_there):
    text, file = "url: postgres://app:devpassw0rd@db/app", agent.ag.cwd / "compose.yml"
    file.write_text(text)
    agent.write(
        "converse(opening('cat mail'), lambda name: plain(name) and 'compose.yml ' + open('compose.yml').read())"
    )
    agent.killed_at("mail")
    if is_there:
        agent.resumed("--continue")
        assert agent.results == [f"compose.yml {text}"] * 2
    else:
        file.unlink()
        assert "(cat) was not skipped" in agent.resumed("--continue", status=7).message
        assert "REDACTED" not in agent.model.requests[-1].text


@pytest.mark.parametrize(("letter", "made"), [("c", "pay mail"), ("r", "pay pay mail")])
def test_a_terminal_is_asked_how_to_go_on(agent, letter, made):
    agent.write("print(converse(opening('pay mail')))")
    agent.killed_at("mail")
    ours, theirs = pty.openpty()
    process = agent.ag.spawn("exec", "--key", "k", *agent.argv, stdin=theirs, stderr=theirs, start_new_session=True)
    shown = b""
    while b"Q] " not in shown:
        assert select.select([ours], [], [], TIMEOUT_S)[0], shown
        shown += os.read(ours, 65536)
    os.write(ours, f"{letter}\n".encode())
    assert (process.communicate(timeout=TIMEOUT_S)[0], agent.effects) == (b"done\n", made)
    os.close(ours)
    os.close(theirs)


def test_an_approved_step_runs(agent):
    agent.write("print(converse(opening('mail pay'), lambda name: as_step(name) if name == 'pay' else plain(name)))")
    agent.resumed("--approve", "pay", status=8)
    agent.ag("approve", "--run", "key:k", agent.ag("pending", "--run", "key:k").json["patch"], "--by", "me")
    agent.resumed("--continue")
    assert (agent.effects, agent.results) == ("mail pay", ["mail is done", "did pay\n"])


def test_a_handoff_runs_again_and_the_turns_around_it_do_not(agent):
    agent.write(
        "messages = opening('pay transfer_to_clerk mail ship')\n"
        "def use(name):\n"
        "    if name != 'transfer_to_clerk': return plain(name)\n"
        "    messages[0] = {'role': 'system', 'content': 'You are the clerk.'}\n"
        "    return 'ok'\n"
        "print(converse(messages, use), messages[0]['content'])"
    )
    agent.killed_at("ship")
    assert agent.resumed("--continue").out == "done You are the clerk.\n"
    assert (agent.effects, len(agent.results), len(agent.asked)) == ("pay mail ship", 4, 5)
    assert agent.passes_its_check()


@pytest.mark.parametrize("ending", ["submit", "final_result"])
def test_a_call_that_ends_its_conversation_is_served(agent, ending):
    agent.write(
        f"use = lambda name: None if name == '{ending}' else plain(name)\n"
        f"print(converse(opening('pay {ending}'), use), converse(opening('mail ship'), use))"
    )
    agent.killed_at("ship")
    assert agent.resumed("--continue").out == f"{ending} done\n"
    assert (agent.effects, len(agent.asked)) == ("pay mail ship", 5)


def test_output_in_the_form_of_a_forced_tool_needs_no_option(agent):
    agent.write(
        "said = ask(opening('label'), tool_choice={'type': 'function', 'function': {'name': 'any'}})\n"
        "print(said['tool_calls'][0]['function']['name'], plain('later'))"
    )
    agent.killed_in("later")
    assert (agent.resumed().out, agent.asked) == ("label later is done\n", ["label"])


@pytest.mark.parametrize("turn", ["say:gold", "ship"])
def test_a_subagent_is_continued_too(agent, turn):
    agent.write(
        "helper = lambda: 'Found ' + converse(opening('dig say:gold', 'Help.'))\n"
        "use = lambda name: helper() if name == 'helper' else plain(name)\n"
        "print(converse(opening('pay helper ship'), use))"
    )
    agent.killed_at(turn)
    assert agent.resumed("--continue").out == "done\n"
    assert (agent.effects, agent.results[1], len(agent.asked)) == ("pay dig ship", "Found gold", 6)
    assert agent.passes_its_check()


@pytest.mark.parametrize("kill", ["killed_at", "killed_in"])
def test_two_conversations_at_once(agent, kill):
    agent.write(
        "from concurrent.futures import ThreadPoolExecutor\n"
        "def use(name):\n"
        "    while name == 'a2' and 'b2' not in Path('effects').read_text(): time.sleep(0.01)\n"
        "    time.sleep(0.5 * (name == 'a2'))\n"
        "    return plain(name)\n"
        "with ThreadPoolExecutor() as pool:\n"
        "    print(*pool.map(lambda task: converse(opening(task), use), ['a1 a2 a3 say:A', 'b1 b2 say:B']))"
    )
    getattr(agent, kill)("a3")
    assert agent.resumed("--continue").out == "A B\n"
    assert (sorted(agent.effects.split()), len(agent.asked)) == (["a1", "a2", "a3", "b1", "b2"], 7)


def test_a_killed_tool_is_not_taken_for_an_ending_when_another_thread_begins(agent):
    agent.write(
        "import threading\n"
        "threading.Thread(target=converse, args=(opening('pay'),)).start()\n"
        "while not Path('stalled').exists() and not Path('again').exists(): time.sleep(0.01)\n"
        "converse(opening('mail ship'))"
    )
    (agent.ag.cwd / "stall.pay").touch()
    agent.killed_at("ship")
    assert "another thread" in agent.resumed("--continue", status=8).message
    assert agent.effects.count("pay") == 1


COMPACTIONS = {
    "a summary": "ask([*messages, {'role': 'user', 'content': 'Sum up.'}]); messages[:] = opening('ship')",
    "a new opening": "messages[:] = opening('ship')",
    "a window": "messages[2:4] = []; messages[1] = {'role': 'user', 'content': 'mail ship'}",
}


@pytest.mark.parametrize("how", COMPACTIONS)
def test_a_conversation_that_was_rewritten_stops(agent, how):
    agent.write(
        f"def shorten(messages):\n    if len(messages) == 6: {COMPACTIONS[how]}\n"
        "print(converse(opening('pay mail say:summary'), between=shorten))"
    )
    agent.killed_at("ship")
    stop = agent.resumed("--continue", status=8).error
    assert ("the turn of mail cannot be skipped" in stop["message"], "compaction" in stop["message"]) == (True, True)
    assert ("--continue" in stop["hint"], agent.effects) == (False, "pay mail")


def test_a_chat_goes_on_after_a_skipped_loop_with_all_of_its_turns(agent):
    agent.write(
        "messages = opening('pay say:paid mail say:sent say:bye')\n"
        "for more in 'Next.', 'More.', '':\n"
        "    print(converse(messages))\n"
        "    messages.append({'role': 'user', 'content': more})"
    )
    agent.killed_at("say:bye")
    assert agent.resumed("--continue").out == "paid\nsent\nbye\n"
    assert (agent.effects, agent.results, len(agent.asked)) == ("pay mail", ["pay is done", "mail is done"], 5)
    assert agent.passes_its_check()


def test_a_clock_that_moves_at_each_turn_needs_no_mask(agent):
    agent.write(
        "import datetime\n"
        "def tell_time(messages): messages[0] = {'role': 'system', 'content': f'Now: {datetime.datetime.now()}'}\n"
        "tell_time(messages := opening('pay mail ship'))\n"
        "print(converse(messages, between=tell_time))"
    )
    agent.killed_at("ship")
    agent.resumed("--continue")
    assert (agent.effects, len(agent.results)) == ("pay mail ship", 3)
    assert agent.passes_its_check()


def test_a_changed_opening_does_not_begin_anew_beside_another_request(agent):
    agent.write(
        "import threading\n"
        "threading.Thread(target=ask, args=(opening('say:title'),), kwargs={'tools': []}).start()\n"
        "converse(opening('pay mail', os.environ.get('SYSTEM', 'Work.')))"
    )
    both, reply = threading.Barrier(2), agent.model.default
    agent.model.default = lambda request: (len(request.body["messages"]) == 2 and both.wait(30), reply(request))[1]
    agent.killed_at("mail")
    agent.model.default, agent.ag.env["SYSTEM"] = reply, "Rest."
    assert "[-Work-]{+Rest+}" in agent.resumed("--continue", status=7).message.replace(".", "")
    assert agent.effects == "pay"


def test_the_same_task_twice_is_two_conversations(agent):
    agent.write("for _ in range(3): print(converse(opening('pay mail'), lambda name: plain(name) + str(time.time())))")
    replies = agent.model.default
    agent.model.default = lambda request: Reply(fault="hang") if len(agent.asked) == 4 else replies(request)
    killed(agent.ag, lambda: len(agent.model.requests) == 5, *agent.argv)
    agent.model.default = replies
    assert agent.resumed("--continue").out == "done\n" * 3
    assert (agent.effects, len(agent.asked)) == ("pay mail pay mail pay mail", 9)
