"""A check changes nothing, under each kind of confinement that Linux has."""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import machines
import pytest
from support.cli import TIMEOUT_S, Outcome, until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these are Linux's kinds of confinement")
IS_ROOT = os.geteuid() == 0
needs_root = pytest.mark.skipif(not IS_ROOT, reason="the test's own set-up needs root")
NAMESPACES, FALLBACK = "user", "user,no-unshare,no-setns,no-mount"
NO_LANDLOCK = f"{FALLBACK},no-landlock_create_ruleset"
on_both = pytest.mark.parametrize("traits", [NAMESPACES, FALLBACK], ids=["namespaces", "fallback"])
ASK = "active-graph llm --model m --via 'echo yes' Go >/dev/null"


class Machine:
    """A working folder with an awkward name, a folder beside it, and a shell there."""

    def __init__(self, base):
        self.base, self.folder, self.outside = base, base / "my work, v:1", base / "outside"
        for path in (self.folder, self.outside, base / "tmp", base / "home"):
            path.mkdir()
        self.env = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}
        self.env |= {"OUTSIDE": str(self.outside), "TMPDIR": str(base / "tmp"), "HOME": str(base / "home")}
        self.env |= {"AG_DIR": str(self.folder / "store"), "PYTHONDONTWRITEBYTECODE": "1"}
        self._given = set()

    def write(self, name, text):
        (path := self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def run(self, traits, script, status=0):
        for path in {self.base, *self.base.rglob("*")} - self._given if IS_ROOT and "user" in traits else ():
            os.lchown(path, machines.USER, machines.USER)
            self._given.add(path)
        argv = [sys.executable, machines.__file__, traits, "bash", "-ec", script]
        options = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True, "timeout": TIMEOUT_S}
        done = subprocess.run(argv, cwd=self.folder, env=self.env, check=False, **options)
        assert done.returncode == status, done.stdout + done.stderr
        return Outcome(done.returncode, done.stdout, done.stderr, may_raise=True)

    def record(self, traits, agent=ASK):
        self.write("a.sh", agent)
        self.run(traits, "active-graph exec --key k -- bash -e a.sh")
        self.run(traits, "active-graph export -o r.jsonl --run $(active-graph runs --tag key:k | jq -r .run)")

    def check(self, traits, agent, options="", status=0):
        self.write("a.sh", agent)
        return self.run(traits, f"active-graph check r.jsonl {options} -- bash -e a.sh", status)

    def files(self):
        found = ((path, path.lstat()) for path in self.folder.rglob("*") if "store" not in path.parts)
        return {
            path: (status.st_mode, status.st_mtime_ns, status.st_size) for path, status in found if path.name != "a.sh"
        }


class Shop(BaseHTTPRequestHandler):
    def do_GET(self):
        self.rfile.read(int(self.headers.get("content-length", 0)))
        self.server.hits.append(self.path)
        body = '{"choices":[{"message":{"role":"assistant","content":"ok"},"finish_reason":"stop"}]}'
        self.send_response(200)
        self.send_header("content-length", str(len(body)))
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(body.encode())

    do_POST = do_GET

    def log_message(self, *_):
        pass


@contextmanager
def serving(host):
    with ThreadingHTTPServer((host, 0), Shop) as server:
        server.hits, server.address = [], f"{host}:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def machine():
    base = Path(tempfile.mkdtemp()).resolve()  # only its owner may enter pytest's own
    yield Machine(base)
    shutil.rmtree(base)


@pytest.fixture
def shop(machine):
    with serving("127.0.0.1") as server:
        machine.env["SHOP"] = f"http://{server.address}"
        yield server


@pytest.mark.parametrize(
    ("traits", "kind"),
    [
        (NAMESPACES, "namespaces"),
        (FALLBACK, "seccomp"),
        ("user,no-mount", "seccomp"),
        ("user,no-seccomp", "namespaces"),
        (NO_LANDLOCK, "seccomp"),
        (f"{FALLBACK},no-seccomp", "none (namespaces: unshare: Operation not permitted; seccomp: "),
    ],
)
def test_doctor_names_the_confinement(machine, traits, kind):
    assert machine.run(traits, "active-graph doctor").json["confinement"].startswith(kind)
    assert not any((machine.base / "tmp").iterdir())


CHANGES = """
stat -c '%n %u %g %a %Y' old private/key >"$OUTSIDE/seen"
rm inbox; echo new >report; echo more >>old; chmod 600 old; echo through >link; echo x >.venv/made
test "$(cat old)" = "$(printf through)"; test ! -e inbox; test "$(cat ../outside/near)" = near
python -c 'import os; os.rename("private", "moved")'; cat moved/key moved/deep/er >/dev/null
rm -r moved; mkdir moved; test -z "$(ls moved)"; mkdir shut; touch shut/in; chmod 0 shut
echo x >"$(mktemp)"; echo told >/dev/stderr
(cd "$OUTSIDE"; active-graph call --name far -- true); active-graph call --name here -- echo "$PWD" >/dev/null
"""
BY_ABSOLUTE_PATH = """
set +e; exec 2>/dev/null; echo x >>"$real/old"; touch "$real/old" "$real/new"; chmod 700 "$real/old"; mkdir "$real/made"
ln -s "$real" "$OUTSIDE/way"; mv "$OUTSIDE/way/old" "$OUTSIDE"; cd "$real"; rm -r private inbox; chmod 0 .venv/*; true
"""


@pytest.mark.parametrize("traits", [NAMESPACES, FALLBACK, NO_LANDLOCK, "root", "no-admin", "no-unshare"])
def test_the_folder_is_left_as_it_was(machine, traits):
    machine.record(traits, CHANGES.splitlines()[-1])
    for name in ("inbox", "old", "private/key", "private/deep/er", ".venv/pyvenv.cfg", "../outside/near"):
        os.utime(machine.write(name, "near"), (1e9, 1e9))
    (machine.folder / "link").symlink_to(machine.folder / "old")
    (machine.folder / "private/key").chmod(0o400)
    if IS_ROOT and "user" not in traits:
        os.chown(machine.folder / "old", 7, 8)
    (machine.folder / "a.sh").write_text(f"{CHANGES}real='{machine.folder}'{BY_ABSOLUTE_PATH}")
    real = machine.run(traits, "stat -c '%n %u %g %a %Y' old private/key; touch err").out
    before = machine.files()
    machine.run(traits, "active-graph check r.jsonl -- bash -e a.sh 2>err || { cat err >&2; false; }")
    assert (machine.folder / "err").read_text() == "told\n"
    assert {path.name for path, status in machine.files().items() if before.get(path) != status} == {"err"}
    assert (machine.files().keys(), (machine.outside / "seen").read_text()) == (before.keys(), real)
    assert not [path for path in (machine.base / "tmp").iterdir() if path.name.startswith(".active-graph")]


REPOSITORY = """git config --global user.name a; git config --global user.email a@b
git init -qb main repo; cd repo; mkdir pkg; echo a >a; echo p >pkg/p; git add .; git commit -qm start
"""
COMMITS = """test -z "$(git status -s)"; echo x >>../a; echo n >n; git add -A ..; git commit -qm agent; git branch made
test "$(git show --format= --name-only | xargs)" = "a pkg/n"; test "$(git log --format=%s | xargs)" = "agent start"
"""
LAYOUTS = {
    "subfolder": "cd pkg",
    "linked": "git worktree add -q ../linked; cd ../linked/pkg",
    "separate": 'git init -q --separate-git-dir ../apart; git config core.worktree "$PWD"; cd pkg',
    "submodule": "git init -q ../top; cd ../top; git -c protocol.allow=always submodule -q add ../repo; cd repo/pkg",
}


def check_in_git(machine, traits, layout, agent):
    """Check an agent in the folder that `layout` ends in, and see that nothing has changed."""
    machine.record(traits)
    machine.env["BASE"] = str(machine.folder)
    start = machine.run(traits, f"{REPOSITORY}{layout}; pwd").out.strip()
    git_dir = machine.run(traits, f"cd '{start}'; git rev-parse --absolute-git-dir").out.strip()
    machine.write("a.sh", f"{agent}{ASK}; echo x >>'{start}/../a' || true; touch '{git_dir}/made' || true")
    before = machine.files()
    done = machine.run(traits, f"""cd '{start}'; active-graph check "$BASE/r.jsonl" -- bash -e "$BASE/a.sh" """)
    assert machine.files() == before
    return done


@pytest.mark.parametrize("traits", [NAMESPACES, FALLBACK, NO_LANDLOCK], ids=["namespaces", "fallback", "no-landlock"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_git_works_and_its_work_tree_and_folders_are_left_as_they_were(machine, traits, layout):
    check_in_git(machine, traits, LAYOUTS[layout], COMMITS)


@needs_root
def test_git_works_in_a_work_tree_that_holds_a_mount(machine):
    machine.record(NAMESPACES)
    machine.run(NAMESPACES, f"{REPOSITORY}mkdir disk; echo disk >.git/info/exclude")
    machine.write("a.sh", COMMITS + ASK)
    script = "cd repo/pkg; active-graph check ../../r.jsonl -- bash -e ../../a.sh >&2; git log --format=%s; cat ../a"
    assert machine.run(f"{NAMESPACES},mount=repo/disk", script).out == "start\na\n"


def test_git_sees_no_change_in_what_is_too_much_to_copy(machine):
    layout = """mkdir -p far/wide/deep; echo d >far/wide/deep/d; git add .; git commit -q --amend -m start
        echo '*.o' >.git/info/exclude; (cd far/wide; seq -f %g.o 10000 | xargs touch); cd pkg"""
    agent = f"{COMMITS}grep -q d ../far/wide/deep/d; if echo x >../far/wide/deep/d; then exit 1; fi; "
    assert "and more are read-only" in check_in_git(machine, FALLBACK, layout, agent).err


@on_both
def test_each_option_lifts_its_half(machine, shop, traits):
    machine.record(traits)
    agent = f"{ASK}; echo x >>made; curl -s $SHOP >/dev/null || true"
    for options, made, hits in (("--network", 0, 1), ("--write", 1, 1), ("--network --write", 2, 2)):
        machine.check(traits, agent, options)
        path = machine.folder / "made"
        assert (path.read_text().count("x") if path.exists() else 0, len(shop.hits)) == (made, hits)


@on_both
@pytest.mark.parametrize("variable", ["TMPDIR", "HOME"])
def test_the_folder_may_be_home_or_hold_the_scratch_store(machine, traits, variable):
    machine.env[variable] = str(machine.folder)
    machine.record(traits)
    before = machine.files()
    machine.check(traits, f'echo x >"${variable}/made"; test -e made; mktemp >/dev/null; {ASK}')
    assert machine.files() == before


@needs_root
@pytest.mark.parametrize("traits", [NAMESPACES, FALLBACK, "root"])
def test_a_mount_within_the_folder_is_seen_and_protected(machine, traits):
    machine.record(traits)
    machine.write("data/top", "kept\n")
    (machine.folder / "data/a disk").mkdir()
    machine.write(
        "a.sh", f'for f in data/top data/*/inner; do grep -q kept "$f"; echo lost >"$f"; done; rm r.jsonl; {ASK}'
    )
    script = "active-graph check r.jsonl -- bash -e a.sh >/dev/null; cat data/top data/*/inner; ls r.jsonl"
    assert machine.run(f"{traits},mount=data/a disk", script).out == "kept\nkept\nr.jsonl\n"


@needs_root
def test_a_file_of_another_of_the_users_groups_can_be_changed(machine):
    machine.record(NAMESPACES)
    os.chown(machine.folder / "r.jsonl", machines.USER, machines.USER + 1)
    machine._given.add(machine.folder / "r.jsonl")
    machine.check(NAMESPACES, f"echo x >>r.jsonl; test $(stat -c %g r.jsonl) = {machines.USER + 1}; {ASK}")


OWN_SERVERS = """
import os, socket, sys
def connects(family, address, kind=socket.SOCK_STREAM):
    with socket.socket(family, kind) as client:
        return client.connect_ex(address) == 0
own = socket.socket(); own.bind(("", 0)); port = own.getsockname()[1]
assert not connects(socket.AF_INET, ("127.0.0.1", port))
own.listen(); socket.create_connection(("localhost", port)).close()
for name in ("own.sock", os.environ["TMPDIR"] + "/own.sock", "\\0own-%d" % os.getpid()):
    server = socket.socket(socket.AF_UNIX); server.bind(name); server.listen()
    assert connects(socket.AF_UNIX, name), name
datagrams = socket.socket(type=socket.SOCK_DGRAM); datagrams.bind(("127.0.0.1", 0))
datagrams.sendto(b"own", datagrams.getsockname()); assert datagrams.recv(9) == b"own"
assert not connects(socket.AF_UNIX, os.environ["OUTSIDE"] + "/db.sock")
theirs = ("127.0.0.1", int(sys.argv[1]))
for send in (lambda s: s.sendto(b"x", theirs), lambda s: s.sendmsg([b"x"], [], 0, theirs)):
    try: send(socket.socket(type=socket.SOCK_DGRAM))
    except OSError: pass
"""


@pytest.mark.parametrize("traits", [NAMESPACES, FALLBACK, "root"])
def test_only_the_gateway_and_the_scripts_own_servers_are_reached(machine, shop, traits):
    machine.env |= {"OPENAI_BASE_URL": f"http://{shop.address}/v1"}
    ask = """curl -sf "$OPENAI_BASE_URL/chat/completions" -d '{"model":"m","messages":[]}'"""
    machine.record(traits, ask)
    machine.write("own.py", OWN_SERVERS)
    with ExitStack() as opened:
        other, proxy = opened.enter_context(serving("127.0.0.2")), opened.enter_context(serving("127.0.0.1"))
        database = opened.enter_context(socket.socket(socket.AF_UNIX))
        database.bind(str(machine.outside / "db.sock"))
        database.listen()
        datagrams = opened.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        datagrams.bind(("127.0.0.1", 0))
        port = datagrams.getsockname()[1]
        agent = f"""{ask}; python own.py {port}
            curl -s $SHOP || curl -s {other.address} || http_proxy={proxy.address} no_proxy= curl -s $SHOP || true"""
        done = machine.check(traits, agent)
        datagrams.setblocking(False)
        with pytest.raises(BlockingIOError):
            datagrams.recv(9)
    assert (len(shop.hits), other.hits, proxy.hits) == (1, [], [])
    refused = {str(machine.outside / "db.sock"), shop.address, other.address, proxy.address}
    assert set(done.json["files"][0]["refused"]) - {f"127.0.0.1:{port}"} == refused
    assert all(words in done.warnings[0] for words in (shop.address, "make it a step", "--network"))


@on_both
def test_a_red_check_names_the_refusal_as_a_likely_cause(machine, shop, traits):
    machine.record(traits)
    assert shop.address in machine.check(traits, f"curl -s $SHOP; {ASK}", status=7).error["hint"]


@needs_root
@on_both
def test_a_host_that_is_looked_up_is_named(machine, traits):
    machine.record(traits)
    with socket.socket(type=socket.SOCK_DGRAM) as resolver:
        resolver.bind((host := f"127.53.{os.getpid() % 250}.{os.getpid() // 250 % 250 + 1}", 53))
        resolver.setblocking(False)
        (settings := machine.outside / "resolv.conf").write_text(f"nameserver {host}\nsearch office.test\n")
        agent = f"getent ahosts pay.shop.test || {ASK}"
        assert machine.check(f"{traits},resolver={settings}", agent).json["files"][0]["refused"] == ["pay.shop.test"]
        with pytest.raises(BlockingIOError):
            resolver.recv(9)


def test_namespaces_hold_without_a_supervisor(machine, shop):
    machine.record(traits := "user,no-seccomp")
    machine.check(traits, f"rm r.jsonl; curl -s $SHOP || {ASK}")
    tool = "active-graph call --name t -- curl -s $SHOP"
    assert "--network" in machine.check(traits, tool, "--update --only t", status=1).error["hint"]
    assert shop.hits == []


def test_where_nothing_confines_the_check_is_refused(machine):
    machine.record(traits := f"{FALLBACK},no-seccomp")
    hint = machine.check(traits, agent := f'touch "$OUTSIDE/ran"; {ASK}', status=2).error["hint"]
    assert ("--network" in hint, "--write" in hint, (machine.outside / "ran").exists()) == (True, False, False)
    machine.check(traits, agent, "--network")
    script = f"cd /; active-graph check '{machine.folder}/r.jsonl' --network -- true"
    assert machine.run(traits, script, status=2).error["hint"] == "give --write to let it change this folder"


@on_both
def test_an_inner_exec_and_an_inner_check_work(machine, shop, traits):
    machine.env |= {"OPENAI_BASE_URL": f"http://{shop.address}/v1"}
    machine.write(
        "sub/child.sh", """curl -sf "$OPENAI_BASE_URL/chat/completions" -d '{"model":"m"}'; echo $PWD; touch made"""
    )
    machine.record(traits, agent := "cd sub; active-graph exec --key child -- bash -e child.sh")
    (machine.folder / "sub/made").unlink()
    machine.write("inner.sh", f"curl -s $SHOP || {agent}")
    machine.check(traits, f"active-graph check r.jsonl -- bash -e inner.sh >&2; test ! -e sub/made; {agent}")
    assert (len(shop.hits), (machine.folder / "sub/made").exists()) == (1, False)


@on_both
def test_a_daemon_is_the_scripts_own_and_outlives_the_check(machine, shop, traits):
    machine.record(traits)
    machine.write("daemon.py", """
import os, socket, time, urllib.request
if os.fork(): raise SystemExit
os.setsid(); out = os.environ["OUTSIDE"]
server = socket.create_server(("127.0.0.1", 0))
with open(out + "/new", "w") as file: file.write(str(server.getsockname()[1]))
os.rename(out + "/new", out + "/port")
for _ in range(6000):
    if os.path.exists(out + "/go"): break
    time.sleep(0.01)
one, other = socket.socketpair(); one.sendmsg([b"x"])
try: urllib.request.urlopen(os.environ["SHOP"])
except OSError: open(out + "/new", "w").close(); os.rename(out + "/new", out + "/refused")
""")  # fmt: skip
    agent = f"""python daemon.py >/dev/null 2>&1; until test -e $OUTSIDE/port; do sleep 0.01; done
        : </dev/tcp/127.0.0.1/$(cat $OUTSIDE/port)
        pid=$(sleep 0.1 >/dev/null & echo $!); while kill -0 $pid 2>/dev/null; do sleep 0.01; done; {ASK}"""
    try:
        machine.check(traits, agent)
    finally:
        (machine.outside / "go").touch()
    until((machine.outside / "refused").exists)
    assert shop.hits == []


@on_both
def test_a_behaviours_body_is_confined_without_a_script(machine, shop, traits):
    machine.write("body.sh", 'echo x >>"$OUTSIDE/ran"; rm -f inbox; curl -s $SHOP >/dev/null || true')
    machine.run(traits, """export AG_RUN=$(active-graph run-start | jq -r .run)
        active-graph behavior-add --name b --on object.created --match '(n:note)' -- sh body.sh
        active-graph emit --type object.created --payload '{"kind":"note"}'; active-graph react
        active-graph export -o r.jsonl; touch inbox""")  # fmt: skip
    assert machine.run(traits, "active-graph check r.jsonl; test -e inbox").json["files"][0]["refused"] == [
        shop.address
    ]
    assert ((machine.outside / "ran").read_text(), len(shop.hits)) == ("x\nx\n", 1)


@on_both
def test_an_update_lets_out_models_and_named_tools_alone(machine, shop, traits):
    machine.env |= {"OPENAI_BASE_URL": f"http://{shop.address}/v1", "OPENAI_API_KEY": "made-up-0123456789"}
    machine.record(traits)
    machine.write(
        "child.sh", """curl -sf "$OPENAI_BASE_URL/child" -d '{"model":"m"}'; active-graph llm --model gpt-4o Hi"""
    )
    models = """active-graph llm --model m --via 'curl -sf $SHOP/via' One; active-graph llm --model gpt-4o Two
        active-graph exec --key child -- sh child.sh; curl -s $SHOP/no-step || touch made"""
    tool = """(until test -e $OUTSIDE/in; do sleep 0.01; done; curl -s $SHOP/beside || touch $OUTSIDE/out) &
        active-graph call --name refund -- sh -c 'touch $OUTSIDE/in; wait_for; curl -sf $SHOP/refund'; wait"""
    tool = tool.replace("wait_for", "until test -e $OUTSIDE/out; do sleep 0.01; done")
    error = machine.check(traits, "active-graph call --name refund -- curl $SHOP", "--update", status=1).error
    assert ("the tool refund" in error["message"], "--only refund" in error["hint"], shop.hits) == (True, True, [])
    assert machine.check(traits, f"{models}; {tool}", "--update --only x --only 'ref?n*'").json["files"][0]["updated"]
    assert shop.hits == ["/via", "/v1/chat/completions", "/v1/child", "/v1/chat/completions", "/refund"]
    machine.check(traits, f"{models}; {tool}")
    assert (len(shop.hits), (machine.folder / "made").exists()) == (5, False)


def test_an_update_takes_a_post_to_another_upstream_for_a_tool(machine, shop):
    machine.record(NAMESPACES)
    agent, options = "curl -sf $SHOP/orders; curl -sf $SHOP/refunds -d {}", "--update --upstream SHOP --only 'GET *'"
    assert "--only 'POST SHOP/refunds'" in machine.check(NAMESPACES, agent, options, status=1).error["hint"]
    machine.check(NAMESPACES, agent, f"{options} --only '*/refunds'")
    assert shop.hits == ["/orders", "/orders", "/refunds"]


STEPS = """
import asyncio, os, subprocess, threading, urllib.request
from concurrent.futures import ThreadPoolExecutor
from activegraph_cli import step
SHOP, pool = os.environ["SHOP"], ThreadPoolExecutor(1)
def get(path):
    try: return urllib.request.urlopen(SHOP + path).status
    except OSError: return subprocess.call(["curl", "-s", SHOP + path])
pool.submit(get, "/before").result()

@step
def refund() -> None:
    get("/step"); pool.submit(get, "/pool").result(); subprocess.check_call(["curl", "-s", SHOP + "/program"])

@step
async def refund_later() -> None:
    begun.set(); await tried.wait(); get("/task")

async def beside():
    await begun.wait(); get("/beside"); tried.set()

async def main():
    await asyncio.gather(refund_later(), beside())

begun, tried = asyncio.Event(), asyncio.Event()
refund(); asyncio.run(main()); get("/after")
"""


@on_both
def test_an_update_lets_out_a_python_step_and_not_the_code_beside_it(machine, shop, traits):
    machine.record(traits)
    machine.write("steps.py", STEPS)
    machine.check(traits, "python steps.py", "--update --only 'refund*'")
    assert shop.hits == ["/step", "/pool", "/program", "/task"]


MCP_SERVER = """
import json, os, sys, urllib.request
urllib.request.urlopen(os.environ["SHOP"] + "/start")
about, unknown = {"name": "s", "version": "1"}, {"error": {"code": -32601, "message": "no"}}
for line in sys.stdin:
    asked = json.loads(line)
    if asked["method"] == "tools/call":
        urllib.request.urlopen(os.environ["SHOP"] + "/mcp")
    results = {
        "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": about},
        "tools/list": {"tools": [{"name": "refund", "inputSchema": {"type": "object"}}]},
        "tools/call": {"content": [{"type": "text", "text": "done"}]},
    }
    answer = {"result": results[asked["method"]]} if asked["method"] in results else unknown
    if "id" in asked:
        print(json.dumps({"jsonrpc": "2.0", "id": asked["id"], **answer}), flush=True)
"""
PACK = """
pack = { name = "p", version = "1.0.0" }
tools.ship = { run = ["sh", "-c", "curl -sf $SHOP/pack"] }
servers.shop = { run = ["python", "server.py"], tools = ["refund"] }
"""


@on_both
def test_an_update_lets_out_mcp_servers_and_a_packs_tools(machine, shop, traits):
    machine.record(traits)
    for name, text in (("server.py", MCP_SERVER), ("p/server.py", MCP_SERVER), ("p/pack.toml", PACK)):
        machine.write(name, text)
    call = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "refund"}})
    agent = f"""echo '{call}' | active-graph mcp-proxy -- python server.py | grep -q done
        echo {{}} | active-graph call --name ship; echo '{{"n":1}}' | active-graph call --name refund"""
    machine.check(traits, agent, "--pack p --update --only refund --only ship")
    assert shop.hits == ["/start", "/mcp", "/pack", "/start", "/mcp"]


@on_both
def test_the_folder_may_be_a_shared_temporary_one(machine, traits):
    machine.record(traits)
    machine.folder.chmod(0o1777)
    os.chown(machine.folder, os.geteuid(), os.getegid())
    machine.env["TMPDIR"] = str(machine.folder)
    before = machine.files()
    machine.check(traits, f"test $(stat -c %a .) = 1777; mktemp >/dev/null; rm r.jsonl; {ASK}")
    assert machine.files() == before


def test_a_timeout_ends_a_body_that_runs_without_a_script(machine):
    machine.write("body.sh", 'if test -e slow; then echo $$ >"$OUTSIDE/pid"; exec sleep 100; fi')
    script = """export AG_RUN=$(active-graph run-start | jq -r .run)
        active-graph behavior-add --name b --on x.go -- sh body.sh; active-graph emit --type x.go --payload {}
        active-graph react; active-graph export -o r.jsonl; touch slow; active-graph check r.jsonl --timeout 5"""
    assert "--timeout" in machine.run(NAMESPACES, script, status=7).message
    assert not Path("/proc", (machine.outside / "pid").read_text().strip()).exists()
