"""The pytest plugin, in a suite of its own under the real pytest."""

import subprocess
import sys

from support.recorded import edit, effects, script

AGENT = """
    import os, openai
    from activegraph_cli import step

    client = openai.OpenAI()

    @step
    def look_up(order):
        with open("effects", "a") as file:
            print(order, file=file)
        return os.urandom(4).hex()

    def answer(order):
        messages = [{"role": "user", "content": f"Refund within thirty days: {look_up(order)}"}]
        return client.chat.completions.create(model="m", messages=messages).choices[0].message.content
"""
TESTS = """
    import os, pytest, agent

    @pytest.fixture
    def looked_up():
        return agent.look_up("in a fixture")

    @pytest.mark.active_graph
    @pytest.mark.parametrize("order", ["a", "A", "x/y"])
    def test_refund(order, looked_up):
        assert agent.answer(order).startswith("echo: Refund")

    class TestMore:
        @pytest.mark.active_graph("own.jsonl", mask="uuid")
        def test_masked(self):
            agent.look_up(str(__import__("uuid").uuid4()))

    def test_unmarked():
        assert not [name for name in os.environ if name.startswith(("AG_EXEC", "AG_GATEWAY"))]
"""
SLOW_PLUGINS = ("cacheprovider", "hypothesispytest", "langsmith_plugin")


def pytest_in(ag, *words, status=0, env=None):
    argv = [sys.executable, "-B", "-m", "pytest", "-q", *(f"-pno:{name}" for name in SLOW_PLUGINS), *words]
    done = subprocess.run(argv, cwd=ag.cwd, env=env or ag.env, capture_output=True, text=True, check=False)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout


def test_a_marked_test_is_recorded_checked_and_updated(ag, model):
    script(ag, AGENT)
    script(ag, TESTS, "test_agent.py")
    assert "`pytest --ag-record` makes it" in pytest_in(ag, status=1)
    assert "5 passed" in pytest_in(ag, "--ag-record", "-n", "2")
    recordings = sorted((ag.cwd / "recordings" / "test_agent").iterdir())
    assert len({path.name.lower() for path in recordings}) == len(model.requests) == 3
    assert (ag.cwd / "own.jsonl").exists()
    made = effects(ag)

    keyless = {name: value for name, value in ag.env.items() if not name.endswith(("_API_KEY", "_BASE_URL"))}
    assert "5 passed" in pytest_in(ag, "-W", "error", env=keyless)
    edit(ag, "thirty", "sixty")
    failed = pytest_in(ag, "-n", "2", status=1, env=keyless)
    assert "3 failed, 2 passed" in failed
    assert "within [-thirty-]{+sixty+} days" in failed
    assert len(model.requests) == 3

    own = (ag.cwd / "own.jsonl").read_bytes()
    pytest_in(ag, "--ag-update")
    pytest_in(ag, env=keyless)
    assert (len(model.requests), effects(ag), (ag.cwd / "own.jsonl").read_bytes()) == (6, made, own)
    assert not ag.store.exists()


def test_a_test_keeps_its_own_failure_and_a_dropped_step_is_one(ag):
    text = """
        import pytest
        from activegraph_cli import step

        @pytest.mark.active_graph
        def test_it():
            assert step(abs)(-1) == 1
            step(abs)(-2)
    """
    script(ag, text, "test_it.py")
    pytest_in(ag, "--ag-record")
    recording = ag.cwd / "recordings" / "test_it" / "test_it.jsonl"
    before = recording.read_bytes()
    edit(ag, "== 1", "== 2", "test_it.py")
    for words in ([], ["--ag-record"]):
        assert "assert 1 == 2" in pytest_in(ag, *words, status=1)
    assert recording.read_bytes() == before
    script(ag, text.replace("step(abs)(-2)", ""), "test_it.py")
    assert "missing call" in pytest_in(ag, status=1)


ROUND_THE_GATEWAY = """
    import http.server, os, subprocess, threading, urllib.request
    import early, pytest
    from activegraph_cli import step

    def ask():
        early.client.chat.completions.create(model="m", messages=[{"role": "user", "content": "hi"}])

    def curl():
        body = '{"model":"m","messages":[{"role":"user","content":"hi"}]}'
        return subprocess.call(["curl", "-sfd", body, early.URL + "/chat/completions"])

    def test_that_leaves_a_connection_open():
        ask()

    @pytest.mark.active_graph
    def test_early_client():
        with pytest.raises(Exception):
            ask()

    @pytest.mark.active_graph
    def test_subprocess():
        curl()

    @pytest.mark.active_graph(network=True)
    def test_allowed():
        ask()

    @pytest.mark.active_graph
    def test_step():
        step(ask)()
        assert step(curl)() == 0

    @pytest.mark.active_graph
    def test_own_server():
        with http.server.HTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler) as server:
            threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
            urllib.request.urlopen(url := f"http://localhost:{server.server_port}").close()
            subprocess.run(["curl", "-sf", url], check=True)
            server.shutdown()
"""


def test_a_marked_test_that_goes_round_the_gateway_fails(ag, model):
    early = "import os, openai\nURL = os.environ['OPENAI_BASE_URL']\nclient = openai.OpenAI(max_retries=0)"
    script(ag, early, "early.py")
    script(ag, "import early", "conftest.py")
    script(ag, ROUND_THE_GATEWAY, "test_it.py")
    told = pytest_in(ag, "--ag-record", status=1)
    assert "2 failed, 4 passed" in told
    assert f"a connection to {ag.env['OPENAI_BASE_URL'].split('/')[2]} was refused" in told
    recorded = {path.stem for path in (ag.cwd / "recordings" / "test_it").iterdir()}
    assert (recorded, len(model.requests)) == ({"test_allowed", "test_step", "test_own_server"}, 4)
    pytest_in(ag, "--ag-record", "--ag-network", "-k", "subprocess")
    assert "1 failed, 2 passed" in pytest_in(ag, "-k", "subprocess or step or own", status=1)
    assert len(model.requests) == 5


def test_an_update_calls_only_the_tools_that_are_named(ag):
    text = """
        import pytest
        from activegraph_cli import step

        @step
        def refund(amount):
            with open("effects", "a") as file:
                print(amount, file=file)

        @pytest.mark.active_graph
        def test_it():
            refund(5)
    """
    script(ag, text, "test_it.py")
    assert "--ag-only refund" in pytest_in(ag, "--ag-update", status=1)
    pytest_in(ag, "--ag-update", "--ag-only", "ref*")
    assert effects(ag) == ["5"]


def test_another_suite_loads_next_to_nothing(ag):
    text = "import sys\ndef test_it(): print(*(name for name in sys.modules if name.startswith('activegraph_cli.')))"
    script(ag, text, "test_it.py")
    loaded = pytest_in(ag, "-s").splitlines()[0].split()
    assert sorted(name.partition(".")[2] for name in loaded) == ["doors", "doors.pytest_plugin", "errors"]
