"""A process that forks: its child neither uses nor closes its connections and locks, and both go on working."""

import inspect
import sys

import pytest
from support.cli import TIMEOUT_S, created, until
from support.packs import behavior, load
from support.python_steps import agent_of
from support.scale import sized

HELPERS = """
import gc, multiprocessing, os, signal, subprocess, sys, threading, time, warnings
from activegraph_cli import BusyError, Store, step

warnings.simplefilter("ignore", DeprecationWarning)  # for a fork beside threads
RUN = os.environ.get("AG_RUN")

def forked(work):
    if pid := os.fork():
        return pid
    signal.alarm(20)
    work()
    sys.exit()

def wait(pid):
    assert os.waitpid(pid, 0)[1] == 0

def touch(name):
    open(name, "w").close()

def wait_for(name):
    while not os.path.exists(name):
        time.sleep(0.01)

def started(work, *args):
    thread = threading.Thread(target=work, args=args, daemon=True)
    thread.start()
    return thread
"""


@pytest.fixture(params=["sqlite", "postgres"])
def either(ag, request):
    """The command, on each back end."""
    if request.param == "postgres":
        ag.env["AG_URL"] = request.getfixturevalue("postgres").new_store()
    return ag


def python(ag, text):
    (ag.cwd / "program.py").write_text(HELPERS + inspect.cleandoc(text))
    return ag.spawn("program.py", program=(sys.executable,))


def printed(process, status=0):
    out, err = process.communicate(timeout=TIMEOUT_S)
    assert (process.returncode, err) == (status, b""), err.decode()
    return out.decode()


def begin(ag):
    ag.env["AG_RUN"] = ag.start()


def notes(ag):
    return [found["payload"] for found in ag.events("--type", "x.note")]


@pytest.mark.parametrize("ending", ["store.close()", "os.kill(os.getpid(), 9)"])
@pytest.mark.parametrize("holder", ["store = Store()", "store = Store(); started(keep_own_store); wait_for('kept')"])
def test_a_child_that_outlives_its_parents_connections_loses_nothing(either, ending, holder):
    begin(either)
    process = python(
        either,
        f"""
        def keep_own_store(local=threading.local()):
            local.store = Store()
            local.store.emit(RUN, "x.kept", {{}})
            touch("kept")
            time.sleep(60)
        def child():
            store.emit(RUN, "x.note", {{"by": "child"}})
            touch("began"), wait_for("go")
            store.emit(RUN, "x.note", {{"by": "child"}})
        {holder}
        store.emit(RUN, "x.note", {{"by": "parent"}})
        forked(child), wait_for("began")
        {ending}
        """,
    )
    status = process.wait(TIMEOUT_S)
    either.batch(*[{"type": "x.note", "payload": {"by": "other"}}] * 300)
    (either.cwd / "go").touch()
    printed(process, status)
    assert [note["by"] for note in notes(either)] == ["parent", "child", *["other"] * 300, "child"]
    either("verify", "--all")


def test_a_child_that_only_exits_closes_nothing_of_its_parents(either):
    begin(either)
    program = """
        store = Store()
        for n, work in enumerate([gc.collect, store.close, lambda: globals().pop("store")]):
            store.emit(RUN, "x.note", {"n": n})
            rest = store.events(RUN)
            next(rest)
            wait(forked(work))
            subprocess.run(["true"], preexec_fn=work, check=True)
            assert len(list(rest)) == n + 1
        os.kill(os.getpid(), 9)
        """
    printed(python(either, program), -9)
    assert notes(either) == [{"n": n} for n in range(3)]


def test_both_processes_can_read_on_from_where_the_fork_came(either):
    begin(either)
    either.batch(*[created("a")] * 4500)
    program = """
        store = Store()
        store.graph(RUN)
        events = store.events(RUN, type="object.created")
        next(events)
        count = lambda: print(len(list(events)), len(store.graph(RUN)), flush=True)
        wait(forked(count)), count()
        """
    assert printed(python(either, program)) == "4499 4500\n" * 2


def test_forks_beside_threads_that_write_and_read(either):
    begin(either)
    children = sized(15, 80)
    program = f"""
        store, done, counts = Store(), threading.Event(), []
        def work(n):
            store.emit(RUN, "object.created", {{"kind": "a", "data": {{"n": n}}}})
            assert store.command("graph", run=RUN, id="a#1")
        def keep_working():
            n = 0
            while not done.is_set():
                work(n := n + 1)
            counts.append(n)
        def fork_some():
            for _ in range({children}):
                child = multiprocessing.get_context("fork").Process(target=lambda: (signal.alarm(20), work(0)))
                child.start(), child.join()
                counts.append(1)
        threads = [started(keep_working) for _ in range(4)]
        other = started(fork_some)
        fork_some(), other.join(), done.set()
        for thread in threads:
            thread.join()
        print(sum(counts))
        """
    assert int(printed(python(either, program))) == len(either.objects())
    either("verify", "--all")


def test_a_fork_lets_another_thread_finish_importing_the_driver(ag, postgres):
    ag.env["AG_URL"] = postgres.new_store()
    begin(ag)
    program = """
        class Slow:
            def find_spec(self, name, *_):
                if name == "psycopg_binary.pq":  # which takes the lock of `logging` as it loads
                    touch("midway"), time.sleep(0.5)
        sys.meta_path.insert(0, Slow())
        store = Store()
        def work():
            store.emit(RUN, "object.created", {"kind": "a"})
        thread = started(work)
        wait_for("midway")
        wait(forked(work)), thread.join()
        """
    printed(python(ag, program))
    assert len(ag.objects()) == 2


def test_a_child_keeps_no_lock_alive(either):
    begin(either)
    load(either, behavior("wait"), steps="import time\ndef wait(ctx):\n    open('firing', 'w')\n    time.sleep(5)")
    either.batch(created("note"))
    program = """
        from activegraph_cli.db.locks import FileLock
        store = Store()
        started(lambda: store.react(RUN))
        wait_for("firing")
        FileLock(store.path, 1, 5).acquire()
        forked(lambda: (touch("began"), wait_for("go"))), wait_for("began")
        wait_for("die")
        os.kill(os.getpid(), 9)
        """
    process = python(either, program)
    until((either.cwd / "began").exists)
    assert either("show").json["state"] == "running"
    (either.cwd / "die").touch()
    process.wait(TIMEOUT_S)
    until(lambda: either("show").json["state"] != "running")
    either.emit("x.note", env={"AG_BUSY_TIMEOUT_S": "1"})
    (either.cwd / "go").touch()


def test_a_fork_does_not_wait_for_a_thread_that_waits_for_a_lock_or_an_event(ag):
    begin(ag)
    program = """
        from activegraph_cli.db.locks import FileLock
        store = Store()
        store.emit(RUN, "x.note", {})
        follower = started(lambda: list(store.events(RUN, follow=True)))
        with FileLock(store.path, 1, 5):
            writer = started(store.emit, RUN, "x.note", {})
            time.sleep(0.2)
            child = forked(lambda: store.emit(RUN, "x.note", {}))
        writer.join(), wait(child)
        """
    ag.env["AG_BUSY_TIMEOUT_S"] = "10"
    printed(python(ag, program))
    assert len(notes(ag)) == 3


def test_a_child_of_a_signal_handler_writes_or_is_refused_and_never_harms_the_write_that_it_interrupted(either):
    begin(either)
    program = f"""
        store, children = Store(), []
        def child():
            try:
                store.emit(RUN, "x.child", {{}})
                os.write(1, b"x")
            except BusyError as error:
                assert "was forked while" in error.message
        def handle(_, frame):
            if frame.f_code.co_name != "__del__":  # where Python would ignore the child's exit
                signal.signal(signal.SIGALRM, signal.SIG_DFL)
                children.append(forked(child))
                signal.signal(signal.SIGALRM, handle)
            if len(children) < {sized(10, 40)}:
                signal.setitimer(signal.ITIMER_REAL, 0.013)
        signal.signal(signal.SIGALRM, handle)
        store.emit(RUN, "x.first", {{}})
        signal.setitimer(signal.ITIMER_REAL, 0.013)
        written = 0
        while len(children) < {sized(10, 40)}:
            store.emit_batch(RUN, [{{"type": "x.note", "payload": {{"text": "x" * 500}}}}] * 200)
            written += 200
        for pid in children:
            wait(pid)
        print("", written)
        """
    either.env["AG_CACHE_KB"] = "64"  # so that a transaction writes to the WAL before it commits
    of_children, written = printed(python(either, program)).split(" ")
    assert (len(either.events("--type", "x.child")), len(notes(either))) == (len(of_children), int(written))
    either("verify", "--all")


def test_a_child_is_refused_a_file_on_which_the_thread_that_forked_has_a_transaction(ag):
    begin(ag)
    program = """
        from activegraph_cli.db.database import Database
        def child():
            try:
                Store().emit(RUN, "x.note", {})
            except BusyError as error:
                print(error.message)
        segment = Database(os.path.join(os.environ["AG_DIR"], "seg-000001.db"))
        for sql in ("PRAGMA cache_size = 1", "BEGIN", "CREATE TABLE t AS SELECT zeroblob(1000000) AS x"):
            segment.run(sql)
        wait(forked(child))
        segment.run("COMMIT")
        print(segment.value("SELECT length(x) FROM t"), segment.value("PRAGMA integrity_check"))
        """
    refusal, found = printed(python(ag, program)).splitlines()
    assert "seg-000001.db, since this process was forked while its parent was using" in refusal
    assert found == "1000000 ok"


def test_a_child_can_import_what_another_thread_was_importing(ag):
    (ag.cwd / "slow.py").write_text("import time\nopen('importing', 'w')\ntime.sleep(0.3)\nanswer = 42\n")
    program = """
        started(__import__, "slow"), wait_for("importing")
        wait(forked(lambda: print(__import__("slow").answer)))
        """
    assert printed(python(ag, program)) == "42\n"


def test_an_import_that_begins_just_before_a_fork_waits_for_it(ag):
    (ag.cwd / "slow.py").write_text("import time\nprint('imported', flush=True)\ntime.sleep(0.5)\n")
    (ag.cwd / "program.py").write_text(
        "import os, threading, time\n"
        "thread = threading.Thread(target=__import__, args=['slow'])\n"
        "os.register_at_fork(before=lambda: (thread.start(), time.sleep(0.2), print('forking', flush=True)))\n"
        "from activegraph_cli import step\n"
        "os.fork() or os._exit(0)\n"
    )
    assert printed(ag.spawn("-Wignore", "program.py", program=(sys.executable,))) == "forking\nimported\n"


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_pool_takes_steps_and_is_sent_a_store_while_a_thread_takes_steps(either, method):
    agent = agent_of(
        either,
        f"""
        import multiprocessing, threading, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        @step
        def double(n: int) -> int:
            effect(n)
            return 2 * n
        def work(store, n):
            store.emit(os.environ["AG_RUN"], "x.note", {{"n": n}})
            return double(n)
        if __name__ == "__main__":
            thread = threading.Thread(target=lambda: [double(n) for n in range(100, 160)])
            thread.start()
            (store := Store()).runs()
            with multiprocessing.get_context("{method}").Pool(2, maxtasksperchild=2) as pool:
                print(sum(pool.starmap(work, [(store, n) for n in range(8)], 1)))
            thread.join()
            sys.exit(int(os.environ["STATUS"]))
        """,
    )
    for status in (3, 0):
        assert either("exec", "--key", "k", "--", *agent, env={"STATUS": str(status)}, status=status).out == "56\n"
    assert sorted(map(int, (either.cwd / "effects").read_text().split())) == [*range(8), *range(100, 160)]
    either("verify", "--all")


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_packs_functions_may_use_a_pool(either, method):
    begin(either)
    code = f"""
        import multiprocessing
        def note(ctx, n):
            ctx.store.emit(ctx.run, "x.note", {{"n": n}})
            return n
        def spread(ctx):
            ctx.store.runs()
            with multiprocessing.get_context("{method}").Pool(2) as pool:
                return sum(pool.starmap(note, [(ctx, n) for n in range(4)]))
        def fire(ctx):
            return {{"type": "x.sum", "payload": {{"sum": spread(ctx)}}}}
        def command(ctx):
            return {{"sum": spread(ctx)}}
        """
    load(
        either,
        behavior("fire") + '[commands.sum]\nfunction = "steps:command"\nhelp = "Add up."\nneeds_run = true',
        steps=code,
    )
    either.batch(created("note"))
    either("react", "--strict")
    assert [found["payload"] for found in either.events("--type", "x.sum")] == [{"sum": 6}]
    done = either("pack-run", "guard", "--", "sum")
    assert (done.json, done.err) == ({"sum": 6}, "")
    assert sorted(note["n"] for note in notes(either)) == [0, 0, 1, 1, 2, 2, 3, 3]


@pytest.mark.parametrize("ending", ["sys.exit()", "return"])
def test_a_child_of_a_packs_function_does_not_answer_for_it(ag, ending):
    begin(ag)
    code = f"""
        import os, sys
        def fire(ctx):
            if not os.fork():
                {ending}
            return {{"type": "x.note", "payload": {{"status": os.wait()[1]}}}}
        """
    load(ag, behavior("fire"), steps=code)
    ag.batch(created("note"), created("note"))
    ag("react", "--strict")
    assert notes(ag) == [{"status": 0}] * 2
