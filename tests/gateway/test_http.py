"""HTTP as steps: `exec --http`, and the requests under --upstream that are not to a model."""

import binascii
import gzip
import json
import os
import random
import struct
import sys
import tarfile
from pathlib import Path

import pytest
from support.cli import ROOT, TIMEOUT_S, until
from support.recorded import events_of, exported, only_run, script, warnings_in
from web import BEDROCK, UsersProxy, Web, isolated

from activegraph_cli.gateway.hosts import Hosts
from activegraph_cli.jsontext import parse
from activegraph_cli.llm.model_requests import is_to_a_model

# Each POSTs to $SHOP/refunds, and prints the answer.
CLIENTS = {
    "curl": 'curl -sSf "$SHOP/refunds" -d "amount=$AMOUNT"',
    "requests": "import requests; print(requests.post(url, data={'amount': amount}).text)",
    "httpx": "import httpx; print(httpx.post(url, json={'amount': amount}).text)",
    "urllib": "import urllib.request as r; print(r.urlopen(url, amount.encode()).read().decode())",
    "node-fetch": "fetch(url, {method: 'POST', body: amount}).then(r => r.text()).then(console.log)",
    "node-https": "require('https').request(url, {method: 'POST'}, r => r.pipe(process.stdout)).end(amount)",
}
CHAT = {"choices": [{"message": {"role": "assistant", "content": "hi"}}], "usage": {"prompt_tokens": 5}}
AWS = {"AWS_ACCESS_KEY_ID": "AKIAMADEUP0123456789", "AWS_SECRET_ACCESS_KEY": "made/up+0123456789abcdefghij"}


@pytest.fixture
def web(ag):
    with Web() as server:
        ag.env = isolated(ag.env, ag.cwd) | {"SHOP": server.url, "AMOUNT": "5", "AWS_DEFAULT_REGION": "us-east-1"}
        yield server


@pytest.fixture
def plain(ag, web):
    with Web(is_secure=False) as server:
        ag.env["PLAIN"] = server.url
        yield server


@pytest.fixture
def users_proxy(ag, web):
    with UsersProxy(web) as proxy:
        ag.env |= proxy.variables
        yield proxy


def shell(text):
    return ["sh", "-ec", text]


def then_fails(ag, text):
    """A script that does this, and then fails until the file `go` is there."""
    (ag.cwd / "agent.sh").write_text(f"{text}\ntest -e go\n")
    return ["sh", "-e", "agent.sh"]


def made_served_and_checked(ag, options, text, *servers):
    """Returns what the script printed, which is the same each time. Only the first sends anything."""
    agent = then_fails(ag, text)
    made = ag("exec", *options, "--key", "k", "--", *agent, status=1)
    sent = [server.seen for server in servers]
    (ag.cwd / "go").touch()
    resumed = ag("exec", "--key", "k", "--", *agent)
    assert resumed.out == made.out, made.err
    assert ag("check", exported(ag), "--", *agent).json["ok"]
    assert [server.seen for server in servers] == sent
    return made.out


def in_python(ag, text):
    return " ".join(script(ag, text))


def names(ag):
    return [event["payload"]["name"] for event in events_of(ag, "tool.requested")]


def stored(ag):
    return b"".join(path.read_bytes() for path in ag.store.iterdir() if path.is_file())


@pytest.mark.long  # it needs Node, and libraries of the extra `thorough`
@pytest.mark.parametrize("client", CLIENTS)
def test_a_client_is_recorded_over_https(ag, web, client):
    text = CLIENTS[client]
    if client.startswith("node"):
        (ag.cwd / "a.js").write_text(f"const url = process.env.SHOP + '/refunds', amount = process.env.AMOUNT; {text}")
        text = "node a.js"
    elif client != "curl":
        text = in_python(ag, f"import os; url, amount = os.environ['SHOP'] + '/refunds', os.environ['AMOUNT']; {text}")
    assert made_served_and_checked(ag, ["--http", web.host], text, web).strip() == '{"n": 1}'
    assert names(ag) == [f"POST {web.host}/refunds"]
    ag.scripts_may_raise = True
    assert "500" in ag("check", "run.jsonl", "--", "sh", "-e", "agent.sh", env={"AMOUNT": "500"}, status=7).message
    assert web.seen == ["POST /refunds"]


@pytest.mark.long
def test_boto3_is_recorded_with_its_signature_whole_and_not_stored(ag, web):
    from botocore.auth import SigV4Auth
    from botocore.awsrequest import AWSRequest
    from botocore.credentials import Credentials

    def answer(request):
        request.reply(
            b"" if request.command == "PUT" else {"Item": {"did": {"S": str(request.headers["x-amz-target"])}}}
        )

    web.answer = answer
    text = """
        import boto3, os
        s3, table = (boto3.client(name, endpoint_url=os.environ["SHOP"]) for name in ("s3", "dynamodb"))
        s3.put_object(Bucket="bucket", Key="a b/../é+", Body=b"\\0data")
        print(s3.get_object(Bucket="bucket", Key="a")["Body"].read())
        print(table.get_item(TableName="orders", Key={"id": {"S": "1"}})["Item"])
        table.delete_item(TableName="orders", Key={"id": {"S": "1"}})
        import requests
        print(requests.get(s3.generate_presigned_url("get_object", {"Bucket": "bucket", "Key": "b"})).text)
    """
    ag.env |= AWS | {"AWS_SESSION_TOKEN": "session0123456789token"}
    assert "GetItem" in made_served_and_checked(ag, ["--http", "localhost"], in_python(ag, text), web)
    assert web.seen[0] == "PUT /bucket/a%20b/../%C3%A9%2B"
    assert names(ag)[3] == f"POST {web.host}/ DynamoDB_20120810.DeleteItem"
    got = web.requests[2]
    signed = got.headers["authorization"].split("SignedHeaders=")[1].split(",")[0].split(";")
    request = AWSRequest("POST", web.url + got.path, {name: got.headers[name] for name in signed}, got.body)
    request.context["timestamp"] = got.headers["x-amz-date"]
    auth = SigV4Auth(Credentials(*AWS.values()), "dynamodb", "us-east-1")
    signature = auth.signature(auth.string_to_sign(request, auth.canonical_request(request)), request)
    assert got.headers["authorization"].endswith(signature)
    assert not [word for word in (signature, "session0123", *AWS.values(), "Expires") if word.encode() in stored(ag)]


def test_answers_are_served_byte_for_byte(ag, web):
    binary, packed = random.Random(1).randbytes(3 << 20), gzip.compress(b"text " * 999)
    answers = {
        "/json": (b'\xef\xbb\xbf{ "a" : 1.0 }\n', 200, [("Link", "<a>"), ("X-Page-Token", "p2"), ("Link", "<b>")]),
        "/binary": (binary, 200, []),
        "/gzip": (packed, 200, [("Content-Encoding", "gzip")]),
        "/moved": (b"", 303, [("Location", "/json")]),
        "/missing": (b"no such thing", 404, []),
        "/broken": (b"\xffoops", 500, []),
    }
    web.answer = lambda request: request.reply(*answers[request.path])
    text = """
        curl -sS -i $SHOP/json; curl -sS -I $SHOP/binary; curl -sS $SHOP/missing
        curl -sS $SHOP/binary | cksum; curl -sS -H 'accept-encoding: br, gzip' $SHOP/gzip | cksum
        curl -sS -L -d x $SHOP/moved; curl -sS -X DELETE -w '%{http_code}' $SHOP/broken | cksum
    """
    direct = ag.shell(text).out.replace("HTTP/1.1 200 OK\r\n", "")
    text = text.replace("curl -sS", "curl -sS --suppress-connect-headers")
    assert made_served_and_checked(ag, ["--http", web.host], text, web).replace("HTTP/1.1 200 OK\r\n", "") == direct
    shown = ag("calls", "--run", only_run(ag)).out
    assert "no such thing" in shown
    assert "text text" in shown


def test_credentials_are_neither_stored_nor_compared(ag, web):
    def repeat(request):
        said = gzip.compress(f"{request.headers['authorization']} {request.path}".encode())
        request.reply(said, headers=[("Content-Encoding", "gzip"), ("Set-Cookie", "id=cookie-0123456789")])

    web.answer = repeat
    text = """curl -sS --compressed -H "authorization: Bearer header-$N" "$SHOP/a?api_key=query-$N&page=2" \
        -d "client_secret=form-$N&a=b" -b "id=sent-$N" | grep -c "header-$N.*query-$N"; echo $https_proxy >$0.proxy
        curl -sS -o /dev/null $SHOP/login -d "{\\"user\\": \\"a\\", \\"password\\": \\"json-$N\\"}" """
    ag.env["N"] = "0123456789"
    assert made_served_and_checked(ag, ["--http", web.host], text, web) == "1\n"
    password = (ag.cwd / "agent.sh.proxy").read_text().split(":")[2].partition("@")[0]
    assert not [word for word in ("-0123456789", password) if word.encode() in stored(ag)]
    assert "proxy-authorization" not in web.requests[0].headers
    assert ag("check", "run.jsonl", "--", "sh", "-e", "agent.sh", env={"N": "9876543210"}).json["ok"]


@pytest.mark.parametrize(
    "changed",
    [
        "'/a?key=b'",
        "'/a?key=a&token=t'",
        "'/a?key=a&continuation-token=t'",
        "/b?key=a",
        "/a?key=a -X PUT",
        "/a?key=a -r 0-1",
        "/a?key=a -d ''",
    ],
)
def test_a_request_that_differs_is_not_served(ag, web, changed):
    ag("exec", "--http", web.host, "--", *shell("curl -sS -o /dev/null $SHOP/a?key=a"))
    ag("check", exported(ag), "--", *shell(f"curl -sS -o /dev/null $SHOP{changed}"), status=7)
    assert len(web.requests) == 1


@pytest.mark.long
def test_a_stream_arrives_as_it_comes_and_may_be_left(ag, web):
    def pieces(request):
        yield b"data: one\n\n"
        until(lambda: web.closing.is_set() or (request.path == "/whole" and (ag.cwd / "seen").exists()))
        yield b"data: two\n\n"

    web.answer = lambda request: request.stream(pieces(request))
    text = """
        import httpx, os
        with httpx.stream("GET", os.environ["SHOP"] + "/endless") as response:
            print(next(response.iter_lines()))
        with httpx.stream("POST", os.environ["SHOP"] + "/whole") as response:
            for line in response.iter_lines():
                print(line, open("seen", "w").close())
    """
    agent = script(ag, text)
    assert "two" in ag("exec", "--http", web.host, "--", *agent).out
    assert ag("check", exported(ag), "--", *agent).json["ok"]
    assert len(web.requests) == 2


def test_headers_count_that_say_on_whose_behalf(ag, web):
    web.answer = lambda request: request.reply(request.headers["stripe-account"].encode())
    chance = ("Idempotency-Key", "User-Agent", "X-Account-Token", "X-Tenant-Request-Id")
    headers = " ".join(f'-H "{name}: $$"' for name in chance)
    agent = then_fails(ag, f'for a in $ACCOUNTS; do curl -sSf $SHOP/pay -d 5 -H "Stripe-Account: $a" {headers}; done')
    ag("exec", "--http", web.host, "--key", "k", "--", *agent, env={"ACCOUNTS": "a b"}, status=1)
    (ag.cwd / "go").touch()
    assert ag("exec", "--key", "k", "--", *agent, env={"ACCOUNTS": "b a"}).out == "ba"
    assert "stripe-account" in ag("check", exported(ag), "--", *agent, env={"ACCOUNTS": "b c"}, status=7).out
    assert len(web.requests) == 2


def test_credentials_are_found_at_any_depth_and_in_answers(ag, web):
    issued = {"access_token": "access-0123456789", "more": {"refresh_token": "refresh-0123456789"}}
    web.answer = lambda request: request.reply(issued, headers=[("Location", "/a#id_token=moved-0123456789")])
    text = """curl -sS $SHOP/a -d '{"user": {"password": "nested-'$N'"}}'
        curl -sS $SHOP/b -d pwd=short-$N -d "user[password]=rails-$N"
        curl -sS $SHOP/c -F password=part-$N -F a=b
        curl -sS "$SHOP/d?to=/cb%3Faccess_token%3Dinner-$N" """
    ag("exec", "--http", web.host, "--", *shell(text), env={"N": "0123456789"})
    assert ag("check", exported(ag), "--", *shell(text), env={"N": "9876543210"}).json["ok"]
    assert b"-0123456789" not in stored(ag) + (ag.cwd / "run.jsonl").read_bytes()


class TestLogins:
    @pytest.mark.parametrize("path", ["/login -d password=a", "/home"])
    def test_a_session_is_got_anew_and_its_placeholder_never_sent(self, ag, web, path):
        web.answer = lambda r: r.reply(headers=[("Set-Cookie", f"sid=session-{len(web.requests):09}; Path=/")])
        text = f"""rm -f jar; c="curl -sSf -b jar -c jar"; $c $SHOP{path}; $c $SHOP/pay -d 1
            test -e go; $c $SHOP/order -d csrf=$(awk '/sid/ {{print $7}}' jar | wc -l)"""
        words = ["--key", "k", "--", *shell(text)]
        ag("exec", "--http", web.host, *words, status=1)
        (ag.cwd / "go").touch()
        assert "--retry-failed" in ag("exec", *words, status=7).err
        ag("exec", "--retry-failed", *words)
        assert web.seen[1:] == ["POST /pay", web.seen[0], "POST /order"]
        assert web.requests[-1].headers["cookie"] == "sid=session-000000003"
        assert ag("check", exported(ag), "--", *shell(text)).json["ok"]
        assert b"session-0" not in stored(ag)

    def test_a_grant_is_made_again_by_default(self, ag, web):
        web.answer = lambda r: r.reply({"access_token": f"opaque-{len(web.requests):09}"} if r.path == "/t" else b"")
        text = """t=$(curl -sSf $SHOP/t -d grant_type=client_credentials | cut -d '"' -f 4); echo $t
            curl -sSf $SHOP/pay -d t=$t; test -e go; curl -sSf $SHOP/order -d t=$t"""
        words = ["--key", "k", "--", *shell(text)]
        ag("exec", "--http", web.host, *words, status=1)
        (ag.cwd / "go").touch()
        assert "anew" in ag("exec", *words).err
        assert web.seen == ["POST /t", "POST /pay", "POST /t", "POST /order"]
        assert web.requests[-1].body == b"t=opaque-000000003"
        assert ag("check", exported(ag), "--", *shell(text)).json["ok"]
        assert b"opaque-0" not in stored(ag)


class TestOnce:
    def test_a_post_that_was_cut_off_waits_to_be_settled(self, ag, web):
        web.answer = lambda _: web.closing.wait(TIMEOUT_S)
        agent = shell("curl -sS -w ' %{http_code}' -X POST $SHOP/refunds")
        process = ag.spawn("exec", "--http", web.host, "--key", "k", "--", *agent)
        until(lambda: web.requests)
        process.kill()
        process.wait()
        assert "POST" in ag("exec", "--key", "k", "--", *agent, status=8).message
        seq = events_of(ag, "tool.requested")[0]["seq"]
        assert "whole response" in ag("settle", "--run", "key:k", seq, "--answer", "HTTP/1.1 x", status=2).message
        ag("settle", "--run", "key:k", seq, "--answer", "HTTP/1.1 201 Created\nA: b\n\npaid")
        assert ag("exec", "--key", "k", "--", *agent).out == "paid 201"
        assert len(web.requests) == 1

    def test_a_post_whose_server_hung_up_is_not_tried_again_but_a_get_is(self, ag, web):
        web.answer = lambda request: setattr(request, "close_connection", True)
        agent = shell("for m in GET GET POST POST; do curl -sS -X $m $SHOP/a || true; done")
        ag("exec", "--http", web.host, "--", *agent, status=8)
        assert web.seen == ["GET /a", "GET /a", "POST /a"]

    @pytest.mark.parametrize(("method", "status", "tries"), [("POST", 500, 1), ("POST", 503, 2), ("GET", 404, 2)])
    def test_an_error_is_tried_again_only_if_that_is_harmless(self, ag, web, method, status, tries):
        web.answer = lambda request: request.reply(b"", status)
        words = ["--key", "k", "--", *shell(f"curl -sf -X {method} $SHOP/a")]
        for _ in range(2):
            ag("exec", "--http", web.host, *words, status=22)
        assert len(web.requests) == tries
        web.answer = lambda request: request.reply()
        ag("exec", "--retry-failed", *words)

    def test_errors_that_the_script_went_on_from_lead_it_the_same_way(self, ag, web):
        web.answer = lambda request: request.reply(b"", [404, 500, 429, 201][len(web.requests) - 1])
        text = "curl -sf $SHOP/a || until curl -sf -X PUT $SHOP/a; do :; done; echo made"
        assert made_served_and_checked(ag, ["--http", web.host], text, web) == "made\n"

    def test_an_approval_holds_it_and_a_fork_answers_it(self, ag, web):
        agent = shell("curl -sSf $SHOP/orders >/dev/null; curl -sSf $SHOP/refunds -d {}")
        ag("exec", "--http", web.host, "--approve", "POST */refunds", "--key", "k", "--", *agent, status=8)
        assert web.seen == ["GET /orders"]
        ag("approve", "--run", "key:k", "p1", "--by", "me")
        assert ag("exec", "--key", "k", "--", *agent).out == '{"n": 2}'
        assert ag("check", exported(ag), "--", *agent).json["ok"]
        seq = events_of(ag, "tool.requested")[1]["seq"]
        fork = ag("fork", "key:k", "--answer", f"{seq}=a longer answer").json["run"]
        assert ag("exec", "--run", fork, "--", *agent).out == "a longer answer"
        assert len(web.requests) == 2

    def test_an_answer_that_is_too_large_is_passed_on_and_not_asked_for_again(self, ag, web):
        web.answer = lambda request: request.reply(b"a" * 3_000_000)
        ag.env["AG_MAX_VALUE"] = "2000000"
        words = ["--key", "k", "--", *shell("curl -sS -d a $SHOP | wc -c; false")]
        assert int(ag("exec", "--http", web.host, *words, status=1).out) == 3_000_000
        ag("exec", *words, status=8)
        assert len(web.requests) == 1

    def test_a_post_that_got_a_5xx_is_not_sent_again_with_a_new_id(self, ag, web):
        web.answer = lambda request: request.reply(b"", 504)
        words = ["--key", "k", "--", *shell("curl -sf $SHOP/pay -d id=$ID")]
        first, second = ({"ID": f"{digit * 8}-1111-4111-8111-111111111111"} for digit in "12")
        ag("exec", "--http", web.host, *words, env=first, status=22)
        assert "--mask uuid" in ag("exec", *words, env=second, status=7).err
        ag("exec", "--mask", "uuid", *words, env=second, status=22)
        assert web.seen == ["POST /pay"]

    @pytest.mark.parametrize("option", ["--http", "--upstream"])
    def test_a_resume_may_not_go_without_the_gateway(self, ag, plain, option):
        words = ["--key", "k", "--", *then_fails(ag, "curl -sSf $PLAIN/pay -d 1")]
        ag("exec", option, plain.host if option == "--http" else f"PLAIN={plain.url}", *words, status=1)
        (ag.cwd / "go").touch()
        assert "--no-gateway" in ag("exec", "--no-gateway", *words, status=2).message
        ag("exec", *words)
        assert plain.seen == ["POST /pay"]

    def test_an_update_that_is_held_leaves_the_file(self, ag, web):
        agent = ["--", *shell("curl -sf $SHOP/refunds -d $AMOUNT && curl -sf $SHOP/notify -d a; true")]
        ag("exec", "--http", web.host, "--approve", "POST */refunds", "--key", "k", *agent, status=8)
        ag("approve", "--run", "key:k", "p1", "--by", "me")
        ag("exec", "--key", "k", *agent)
        before = (path := ag.cwd / exported(ag)).read_bytes()
        assert "approval" in ag("check", path, "--update", *agent, env={"AMOUNT": "6"}, status=1).err
        assert (path.read_bytes(), len(web.requests)) == (before, 2)

    def test_a_connection_that_the_server_drops_is_dropped_for_the_script(self, ag, web, plain):
        web.answer = plain.answer = lambda r: r.reply() if r.path == "/on" else setattr(r, "close_connection", True)
        text = "for u in $SHOP $PLAIN; do curl -s $u/a -d 1 || echo lost; done; curl -s $SHOP/on"
        assert ag("exec", "--http", "localhost", "--", *shell(text)).out == "lost\nlost\n"
        assert ag("check", exported(ag), "--", *shell(text)).json["ok"]

    def test_retry_failed_polls_anew(self, ag, web):
        web.answer = lambda request: request.reply(b"ready" if (ag.cwd / "ready").exists() else b"")
        text = """curl -s $SHOP/job; curl -s $SHOP/start -d 1 >/dev/null
            for i in 1 2; do s=$(curl -s $SHOP/job); test -z "$s" || break; done
            test -n "$s"; curl -s $SHOP/end -d 1; test -e go"""
        words = ["--key", "k", "--", *shell(text)]
        ag("exec", "--http", web.host, *words, status=1)
        (ag.cwd / "ready").touch()
        assert "--retry-failed" in ag("exec", *words, status=1).err
        assert "anew" in ag("exec", "--retry-failed", *words, status=1).err
        (ag.cwd / "go").touch()
        ag("exec", "--retry-failed", *words)
        assert web.seen[4:] == ["GET /job", "POST /end"]
        assert ag("check", exported(ag), *words[2:]).json["ok"]

    def test_a_budget_counts_it(self, ag, web, run):
        ag("budget", "--calls", 1)
        ag("exec", "--http", web.host, "--", *shell("curl -sf $SHOP/a; curl -sf $SHOP/b"), status=22)
        assert web.seen == ["GET /a"]


class TestOtherHosts:
    @pytest.mark.long
    def test_they_are_tunnelled_untouched(self, ag, web, plain):
        text = """
            import os, requests
            with requests.Session() as session:
                for host in ("localhost", "127.0.0.1", "localhost", "127.0.0.1"):
                    session.post(os.environ["PLAIN"].replace("localhost", host) + "/a?b", data="c").raise_for_status()
            requests.get(os.environ["SHOP"], verify="users-roots.pem").raise_for_status()
        """
        ag("exec", "--http", plain.host, "--http", "127.0.0.1:1", "--", *script(ag, text))
        assert (plain.seen, web.seen) == (["POST /a?b"] * 4, ["GET /"])
        assert len(names(ag)) == 2
        assert not any("proxy-authorization" in request.headers for request in plain.requests)

    def test_the_users_proxy_and_its_exemptions_hold(self, ag, web, users_proxy):
        text = (
            "for u in https://api.shop.test https://other.shop.test http://other.shop.test $SHOP; do curl -sSf $u; done"
        )
        ag("exec", "--http", "api.shop.test", "--", *shell(text), env={"NO_PROXY": "localhost"})
        asked = ["api.shop.test:443", "other.shop.test:443", "http://other.shop.test/"]
        assert users_proxy.requests == [(target, "Basic bWU6cHc=") for target in asked]
        assert names(ag) == ["GET api.shop.test/"]

    @pytest.mark.parametrize("exempt", ["*", "localhost,127.0.0.0/8"])
    def test_no_proxy_does_not_hide_a_named_host(self, ag, web, plain, users_proxy, exempt):
        agent = shell("curl -sSf $PLAIN; curl -sSf $SHOP")
        ag("exec", "--http", web.host, "--", *agent, env={"no_proxy": exempt})
        assert (len(names(ag)), len(plain.requests), users_proxy.requests) == (1, 1, [])

    def test_a_client_with_roots_of_its_own_is_named(self, ag, web):
        refused = ag("exec", "--http", web.host, "--", *shell("curl -s --cacert users-roots.pem $SHOP"), status=60)
        assert "may not trust" in warnings_in(refused)[0]

    def test_a_server_that_the_user_does_not_trust_gets_nothing(self, ag, web):
        del ag.env["SSL_CERT_FILE"]
        refused = ag("exec", "--http", web.host, "--", *shell("curl -sf $SHOP -d a"), status=22)
        assert "not trusted" in warnings_in(refused)[0]
        assert not web.requests

    def test_the_proxy_and_its_authority_are_only_the_scripts(self, ag, web):
        text = """curl -s -x "${https_proxy#*@}" -w '%{http_connect} ' $SHOP || true
            grep -rl PRIVATE "$(dirname "$SSL_CERT_FILE")" || echo "$SSL_CERT_FILE" """
        status, bundle = ag("exec", "--http", web.host, "--", *shell(text)).out.split()
        assert (status, os.path.exists(os.path.dirname(bundle)), web.seen) == ("407", False, [])

    def test_our_own_clients_are_not_recorded(self, ag, web, plain, model):
        plain.answer = lambda request: request.reply()
        text = """active-graph llm --model m hello
            curl -sSf $OPENAI_BASE_URL/chat/completions -d '{"model":"m","messages":[{"content":"a"}]}'
            OTEL_EXPORTER_OTLP_ENDPOINT=$PLAIN active-graph export --format otlp --run $AG_RUN"""
        ag.env |= model.openai_env
        ag("exec", "--http", "*", "--", *shell(text))
        assert (names(ag), len(events_of(ag, "llm.requested")), plain.seen) == ([], 2, ["POST /v1/traces"])


@pytest.mark.skipif(sys.platform != "linux", reason="these are Linux's kinds of confinement")
@pytest.mark.parametrize("traits", ["", "no-unshare,no-setns,no-mount"], ids=["namespaces", "fallback"])
def test_a_check_is_served_offline_and_the_tunnel_is_no_way_out(ag, web, plain, traits):
    def check(options, text, status=0):
        (ag.cwd / "agent.sh").write_text(f"curl -sSf $SHOP/a -d 1\n{text}")
        machine = f"{sys.executable} {ROOT}/tests/confinement/machines.py '{traits}'"
        return ag.shell(f"{machine} active-graph check run.jsonl {options} -- sh -e agent.sh", status)

    own_server = """
        import http.server, threading, urllib.request
        server = http.server.HTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        urllib.request.urlopen(f"http://localhost:{server.server_port}/").read()
    """
    escapes = "! curl -sf $PLAIN/out; ! curl -sf -p $PLAIN/out; ! curl -sf https://other.shop.test"
    ag("exec", "--http", web.host, "--", *shell("curl -sSf $SHOP/a -d 1"))
    exported(ag)
    check("", f"{escapes}; {in_python(ag, own_server)}")
    assert "--only" in check("--update", "curl -sf $SHOP/b -d 2", status=1).err
    check("--update --only 'POST */b'", f"curl -sf $SHOP/b -d 2; {escapes}; true")
    assert (web.seen, plain.seen) == (["POST /a", "POST /b"], [])
    tool = "active-graph call --name both -- curl -sSf $SHOP/c $PLAIN/d"
    check("--update --only both", f"{tool}; {escapes}; true")
    check("", tool)
    assert (web.seen[2:], plain.seen) == (["GET /c"], ["GET /d"])


class TestSenders:
    def test_a_commands_requests_are_its_calls_and_a_child_has_its_own(self, ag, web):
        text = """active-graph call --name pay -- sh -c 'curl -sSf --cacert $SSL_CERT_FILE -x $https_proxy $SHOP/a -d 1'
            active-graph exec --key child -- curl -sSf $SHOP/b -d 2"""
        ag("exec", "--http", web.host, "--key", "k", "--", *then_fails(ag, text), status=1)
        (ag.cwd / "go").touch()
        assert warnings_in(ag("exec", "--key", "k", "--", "sh", "-e", "agent.sh")) == []
        _, inner = ag.events("--run", "key:k", "--type", "tool.requested")
        assert "in_call" in inner["ctx"]
        ag("export", "--run", "key:k", "-o", "run.jsonl")
        assert warnings_in(ag("check", "run.jsonl", "--", "sh", "-e", "agent.sh")) == []
        assert web.seen == ["POST /a", "POST /b"]
        (ag.cwd / "agent.sh").write_text(f"{text} $SHOP/c")
        ag("check", "run.jsonl", "--update", "--only", "POST */c", "--", "sh", "-e", "agent.sh")
        assert web.seen[2:] == ["POST /c"]

    @pytest.mark.long
    def test_a_steps_requests_are_told_from_the_scripts_on_one_connection(self, ag, web, plain):
        text = """
            import asyncio, httpx, os, requests
            from activegraph_cli import step

            session, url = requests.Session(), os.environ["SHOP"]

            @step
            def pay():
                return session.post(url + "/inner").text + session.post(os.environ["PLAIN"] + "/inner").text

            @step
            async def mail():
                async with httpx.AsyncClient() as client:
                    return (await client.post(url + "/inner")).text

            print(session.get(url + "/own").text, pay(), asyncio.run(mail()), session.get(url + "/own").text)
        """
        made_served_and_checked(ag, ["--http", "localhost"], in_python(ag, text), web, plain)
        sent = [event for event in events_of(ag, "tool.requested") if event["payload"]["api"] == "http"]
        assert ["in_call" in event["ctx"] for event in sent] == [False, True, True, True, False]
        assert sent[-1]["ctx"]["by_script"]
        assert not any("active-graph-sender" in request.headers for request in web.requests + plain.requests)


class TestProviders:
    def test_an_address_in_the_code_gives_a_models_call(self, ag, web, users_proxy):
        web.answer = lambda request: request.reply(CHAT, headers=[("content-type", "application/json")])
        text = """
            import openai
            client = openai.OpenAI(base_url="https://api.openai.com/v1", api_key="made-up")
            print(client.chat.completions.create(model="gpt-4o", messages=[]).choices[0].message.content)
        """
        assert made_served_and_checked(ag, ["--http", "api.openai.com"], in_python(ag, text), web) == "hi\n"
        (response,) = events_of(ag, "llm.responded")
        assert (response["ctx"]["provider"], response["ctx"]["estimated_cost_usd"] > 0) == ("openai", True)

    def test_bedrock_gives_models_calls_streamed_or_not(self, ag, web, users_proxy):
        def event(kind, data):
            pairs = ((b":event-type", kind.encode()), (b":message-type", b"event"))
            head = b"".join(bytes([len(name)]) + name + b"\7" + struct.pack(">H", len(v)) + v for name, v in pairs)
            body = json.dumps(data).encode()
            start = struct.pack(">II", 16 + len(head) + len(body), len(head))
            message = start + struct.pack(">I", binascii.crc32(start)) + head + body
            return message + struct.pack(">I", binascii.crc32(message))

        def answer(request):
            usage = {"usage": {"inputTokens": 7, "outputTokens": 3}}
            if request.path.endswith("stream"):
                request.stream([event("contentBlockDelta", {"delta": {"text": "ho"}}), event("metadata", usage)], "x/y")
            else:
                request.reply({"output": {"message": {"content": [{"text": "hi"}]}}} | usage)

        web.answer = answer
        text = """
            import boto3
            client, asked = boto3.client("bedrock-runtime"), {"modelId": "amazon.nova-lite-v1:0", "messages": []}
            print(client.converse(**asked)["output"], list(client.converse_stream(**asked)["stream"]))
        """
        ag.env |= AWS
        assert "'ho'" in made_served_and_checked(ag, ["--http", BEDROCK], in_python(ag, text), web)
        assert web.seen[0] == "POST /model/amazon.nova-lite-v1%3A0/converse"
        responses = events_of(ag, "llm.responded")
        assert [event["ctx"]["usage"]["total_tokens"] for event in responses] == [10, 10]
        assert responses[0]["payload"]["model"] == "amazon.nova-lite-v1:0"

    def test_a_signed_body_is_sent_as_it_is(self, ag, web):
        body = '{"model": "m", "messages": [], "stream": true}'
        signed = "authorization: AWS4-HMAC-SHA256 SignedHeaders=host, Signature=0"
        ag("exec", "--http", web.host, "--", "curl", "-s", f"{web.url}/v1/chat/completions", "-H", signed, "-d", body)
        assert web.requests[0].body == body.encode()

    @pytest.mark.parametrize(
        ("path", "body", "expected"),
        [
            ("/v1/messages", '{"model":"m","messages":[]}', True),
            ("/v1/messages", '{"user":"a","text":"b"}', False),
            ("/v1/messages", '{"model":"Golf","text":"b"}', False),
            ("/cars", '{"model":"Golf"}', False),
            ("/surveys/1/responses", '{"input":"yes"}', False),
            ("/api/chat", '{"model":"m","messages":[]}', True),
            ("/v1beta/models/gemini:generateContent", "{}", True),
        ],
    )
    def test_a_path_or_a_field_alone_makes_no_model(self, path, body, expected):
        assert is_to_a_model("POST", path, parse(body)) is expected


class TestUpstreams:
    def test_a_request_is_a_tool_and_its_redirects_stay_with_the_gateway(self, ag, plain):
        moves = {"/api/a": "/api/b", "/api/b": f"{plain.url}/api/messages"}
        plain.answer = lambda r: r.reply(b"", 307, [("Location", moves[r.path])]) if r.path in moves else r.reply(b"ok")
        text = """curl -sSfL $SHOP_URL/a -d '{"user":"alice"}'"""
        assert made_served_and_checked(ag, ["--upstream", f"SHOP_URL={plain.url}/api"], text, plain) == "ok"
        assert names(ag) == ["POST SHOP_URL/a", "POST SHOP_URL/api/b", "POST SHOP_URL/messages"]

    def test_a_link_stays_with_the_gateway(self, ag, plain):
        plain.answer = lambda request: request.reply(headers=[("Link", f'<{plain.url}/api/b?p=2>; rel="next"')])
        text = """curl -sSf "$(curl -si $SHOP_URL/a | sed -n 's/^Link: <\\(.*\\)>.*/\\1/p')" """
        made_served_and_checked(ag, ["--upstream", f"SHOP_URL={plain.url}/api"], text, plain)
        assert names(ag) == ["GET SHOP_URL/a", "GET SHOP_URL/b"]

    def test_a_run_and_a_recording_of_0_4_0_go_on_in_their_form(self, ag, plain):
        with tarfile.open(Path(__file__).with_name("upstream-0.4.0.tar.xz")) as archive:
            archive.extractall(ag.cwd, filter="data")
        agent, given = ["--", "sh", "agent.sh"], ["--upstream", f"SHOP_URL={plain.url}"]
        (ag.cwd / "go").touch()
        assert ag("check", "run.jsonl", *agent).json["ok"]
        ag("check", "run.jsonl", "--update", *given, *agent, env={"TEXT": "changed"}, status=1)
        ag("exec", "--key", "k", *given, *agent)
        assert plain.seen == ["POST /last"]
        assert ag("check", exported(ag), *agent).json["ok"]


@pytest.mark.parametrize("given", ["https://u:hunter2@a.test/", "a.test/path", "", "a.test:0", "a b"])
def test_a_bad_host_is_refused_and_not_shown(ag, given):
    assert "hunter2" not in ag("exec", "--http", given, "--", "true", status=2).message


def test_a_recording_with_a_bad_host_is_refused(ag):
    ag("exec", "--http", "a.test", "--", "true")
    path = ag.cwd / exported(ag)
    path.write_text(path.read_text().replace("a.test", "a.test|("))
    assert "must be a host" in ag("import", path, status=2).message


def test_what_a_pattern_names_and_which_exemptions_may_hide_it():
    hosts = Hosts(["*.shop.test", "10.0.0.1:8080", "[::1]"])
    assert all(hosts.has(*each) for each in [("A.b.shop.test.", 1), ("10.0.0.1", 8080), ("::1", 443)])
    assert not any(hosts.has(*each) for each in [("shop.test", 1), ("a.shopxtest", 1), ("10.0.0.1", 80)])
    assert all(map(hosts.may_be_exempted_by, ["*", ".test", "a.shop.test:443", "*.shop.test", "10.0.0.0/8", "::1"]))
    assert not any(map(hosts.may_be_exempted_by, ["localhost", "other.test", "192.168.0.0/16"]))
