"""A shared log where a server has time limits, restarts, or stands behind a real PgBouncer."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psycopg
import pytest
from local_postgres import PASSWORD
from support.cli import program, until
from support.inprocess import call

WAITING = ("sh", "-c", "touch started; until [ -e go ]; do sleep 0.05; done")


@contextmanager
def pgbouncer(postgres, mode, more=""):
    """The URL of the server's database, through a pooler."""
    user, binary = "nobody" if os.geteuid() == 0 else None, shutil.which("/usr/sbin/pgbouncer") or program("pgbouncer")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        Path(folder, "users").write_text(f'"ag" "{PASSWORD}"\n')
        Path(folder, "ini").write_text(
            f"[databases]\npostgres = host=127.0.0.1 port={postgres.port}\n[pgbouncer]\nlisten_addr = 127.0.0.1\n"
            f"listen_port = {port}\nunix_socket_dir =\nauth_type = md5\nauth_file = users\npool_mode = {mode}\n{more}\n"
        )
        url = postgres.url.replace(f":{postgres.port}/", f":{port}/")

        def is_up():
            with suppress(psycopg.OperationalError):
                return postgres.sql(url, "SELECT 1")

        with subprocess.Popen([binary, "--quiet", "ini"], cwd=folder, user=user) as process:
            try:
                until(is_up)
                yield url
            finally:
                process.kill()


@pytest.mark.parametrize("more", ["", "default_pool_size = 1", "server_round_robin = 1\nmin_pool_size = 3"])
@pytest.mark.parametrize("mode", ["transaction", "statement"])
def test_a_pooler_that_shares_sessions_is_refused_before_anything_is_set(ag, postgres, mode, more):
    with pgbouncer(postgres, mode, more) as url:
        assert "session mode" in call(ag.store, "runs", AG_URL=url, status=2).error["hint"]
        assert postgres.sql(url, "SHOW enable_seqscan") == [("on",)]


@pytest.mark.parametrize("size", [1, 20])
def test_a_pool_in_session_mode_works_with_a_schema_of_ones_choice(ag, postgres, size):
    direct = postgres.new_store()
    with pgbouncer(postgres, "session", f"default_pool_size = {size}") as url:
        run = call(ag.store, "run-start", AG_URL=f"{url}?schema={direct.rpartition('%3D')[2]}").json["run"]
    assert call(ag.store, "runs", AG_URL=direct).json["run"] == run


def test_the_servers_time_limits_cut_neither_a_call_nor_a_wait_for_a_lock(ag, postgres):
    ag.env["AG_URL"] = postgres.new_store() + "%20-cidle_session_timeout%3D1500%20-cstatement_timeout%3D500"
    ag.env["AG_RUN"] = ag("run-start").json["run"]
    first = ag.spawn("exec", "--", "active-graph", "call", "--name", "slow", "--", "sh", "-c", "touch started; sleep 4")
    until((ag.cwd / "started").exists)
    waited = ag("exec", "--", "false", env={"AG_BUSY_TIMEOUT_S": "60", "AG_DIR": "other"}, status=2)
    assert "is done" in waited.message
    assert (first.wait(), ag("calls").json["outcome"]) == (0, "ok")


def test_exec_keeps_its_run_through_a_restart_or_else_ends_its_script(ag, postgres):
    ag.env |= {"AG_URL": (url := postgres.new_store()), "AG_BUSY_TIMEOUT_S": "0.2"}
    ag.env["AG_RUN"] = ag("run-start").json["run"]
    first = ag.spawn("exec", "--", *WAITING)
    until((ag.cwd / "started").exists)
    postgres.crash()
    postgres.start()
    until(lambda: ag("runs").json["state"] == "running")
    ag("exec", "--", "true", env={"AG_DIR": "other"}, status=4)
    first.send_signal(signal.SIGSTOP)  # stopped, it cannot take its lock again
    postgres.crash()
    postgres.start()
    ag("exec", "--", "true", status=4)
    call(ag.cwd / "other", "exec", "--run", ag.env["AG_RUN"], "--", "false", AG_URL=url, PATH=os.defpath, status=1)
    first.send_signal(signal.SIGCONT)
    assert b"another exec has taken" in first.communicate(timeout=60)[1]
    assert first.returncode == 4


def test_retention_erases_old_runs_and_keeps_what_a_kept_fork_needs(ag, postgres):
    ag.env["AG_URL"] = postgres.new_store()
    old, parent, live = (ag("run-start").json["run"] for _ in range(3))
    forks = [ag("fork", run, 1, "--tags", tags).json["run"] for run, tags in ((old, "[]"), (parent, '["golden"]'))]
    for run in (old, parent, *forks):
        ag("run-end", "--run", run)
    ag("maintain", "--older-than", 0, "--keep-tag", "goldn", status=2)
    planned, done = (
        ag("maintain", "--older-than", 0, "--keep-tag", "golden", *more).json for more in (["--dry-run"], [])
    )
    assert planned["erased"] == done["erased"] == [old, forks[0]]
    assert {row["run"] for row in ag("runs").lines if row["status"] != "purged"} == {parent, live, forks[1]}
