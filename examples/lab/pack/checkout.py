"""Runs a shell command in a copy of the program, as the run in AG_RUN has it. In a trial that is a fork."""

import os
import subprocess
import sys
from tempfile import TemporaryDirectory

from activegraph_cli import Store

with Store() as store, TemporaryDirectory() as folder:
    program = store.graph(os.environ["AG_RUN"], kind="program")[0]["data"]
    repo = os.path.join(os.path.realpath(store.path), program["repo"])
    archive = subprocess.check_output(["git", "-C", repo, "archive", program["commit"]], stdin=subprocess.DEVNULL)
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    sys.exit(subprocess.call(["sh", "-c", sys.argv[1]], cwd=folder))
