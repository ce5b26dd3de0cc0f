"""Usage: conform_on_postgres.py RUNNER CASE...  Runs each transcript on an empty store on PostgreSQL."""

import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from local_postgres import LocalPostgres

runner, *cases = sys.argv[1:]
with LocalPostgres() as server, tempfile.TemporaryDirectory() as folder:
    command = Path(folder, "active-graph")  # the runner passes no AG_ variable on
    for case in cases:
        command.write_text(f'#!/bin/sh\nAG_URL={shlex.quote(server.new_store())} exec active-graph "$@"\n')
        command.chmod(0o755)
        if status := subprocess.run([sys.executable, runner, "--command", command, case], check=False).returncode:
            sys.exit(status)
