"""An agent whose `.env` file names its provider."""

import pytest
from support.models import ModelServer
from support.recorded import exported, script
from support.stores import holding

AGENT = """
    import json, os, urllib.request
    from dotenv import load_dotenv
    load_dotenv()
    request = urllib.request.Request(
        os.environ["OPENAI_BASE_URL"] + "/chat/completions",
        b'{"model":"m","messages":[{"role":"user","content":"hi"}]}',
        {"authorization": "Bearer " + os.environ["OPENAI_API_KEY"]},
    )
    try:
        print(json.load(urllib.request.urlopen(request))["choices"][0]["message"]["content"])
    except urllib.error.HTTPError as error:
        raise SystemExit(error.read().decode())
"""
KEY = "key-of-the-file-0123"


@pytest.fixture
def server(ag):
    with ModelServer() as server:
        (ag.cwd / "app" / "src").mkdir(parents=True)
        (ag.cwd / "app" / ".env").write_text(
            f'export OPENAI_BASE_URL="{server.url}/v1" # ours\r\nOPENAI_API_KEY={KEY}\n'
        )
        # Should the gateway go to the provider's own address, this server is its proxy, and gets that too.
        ag.env |= {"https_proxy": server.url, "no_proxy": "127.0.0.1"}
        yield server


@pytest.mark.parametrize("env", [{}, {"OPENAI_API_KEY": KEY}])
def test_its_requests_are_recorded_and_go_to_that_address(ag, server, env):
    assert ag("exec", "--", *script(ag, AGENT, "app/src/agent.py"), env=env).out == "echo: hi\n"
    assert [request.headers["authorization"] for request in server.requests] == [f"Bearer {KEY}"]
    assert ag("calls").json["outcome"] == "ok"


def test_another_key_is_sent_nowhere_until_the_address_is_given(ag, server):
    agent, ag.env["OPENAI_API_KEY"] = script(ag, AGENT, "app/agent.py"), "key-of-the-shell-0123"
    assert "--upstream OPENAI_BASE_URL=URL" in ag("exec", "--key", "k", "--", *agent, status=1).err
    assert not server.requests
    assert ag("exec", "--key", "k", "--upstream", f"OPENAI_BASE_URL={server.url}/v1", "--", *agent).out == "echo: hi\n"


def test_the_files_secrets_are_not_stored_and_a_check_passes_with_others(ag, server):
    with (ag.cwd / "app" / ".env").open("a") as file:
        file.write("DB_PASSWORD=horse9battery7\n")
    text = AGENT.replace(""""hi"}]}',""", """"%s"}]}' % os.environb[b"DB_PASSWORD"],""")
    command = ["--", *script(ag, text, "app/agent.py")]
    assert [ag("exec", "--key", "k", *command).out for _ in range(2)] == ["echo: horse9battery7\n"] * 2
    assert not holding(ag.store, "horse9battery7")
    (ag.cwd / "app" / ".env").write_text("OPENAI_API_KEY=none\nDB_PASSWORD=another9password\n")
    ag("check", exported(ag), *command)
