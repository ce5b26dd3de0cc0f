"""The package works outside the checkout."""

import os
import shutil
import subprocess
import sys
import sysconfig

import pytest
from support.cli import ROOT


def sh(*argv, **options):
    done = subprocess.run(argv, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize(("source", "name"), [("wheel", "with space"), ("git", "with space"), ("folder", "plain")])
@pytest.mark.long
def test_an_installed_package_runs(tmp_path, source, name):
    project, venv = tmp_path / "project", tmp_path / name
    shutil.copytree(ROOT, project, ignore=shutil.ignore_patterns(".*", "__pycache__", "dist", "build", "tests"))
    sh(sys.executable, "-m", "venv", "--without-pip", venv)
    # It borrows this environment's libraries, so nothing is downloaded.
    (next(venv.glob("lib/*/site-packages")) / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    pip, offline = [venv / "bin" / "python", "-m", "pip"], ["--no-deps", "--no-index", "--no-build-isolation"]
    if source == "wheel":
        sh(sys.executable, "-m", "pip", "wheel", *offline, "-w", tmp_path, project)
        target = next(tmp_path.glob("*.whl"))
    elif source == "folder":
        target = project
    else:
        git = ["git", "-C", project, "-c", "user.name=test", "-c", "user.email=test@example.com"]
        for step in (["init"], ["add", "."], ["commit", "-m", "test"]):
            sh(*git, *step)
        target = f"git+{project.as_uri()}"
    sh(*pip, "install", *offline, "--ignore-installed", target)
    shutil.rmtree(project)
    command = venv / "bin" / "active-graph"
    script = "active-graph call --name a -- echo made && active-graph pack-load planner"
    bare = {"cwd": tmp_path, "env": {"PATH": f"{command.parent}:{os.defpath}"}}
    assert sh(command, "exec", "--key", "k", "--", "sh", "-c", script, **bare).startswith("made")
    sh(command, "export", "--run", "key:k", "-o", "run.jsonl", **bare)
    sh(command, "check", "run.jsonl", "--", "sh", "-c", script, **bare)
    sh(command, "check", ROOT / "tests" / "specimens" / "0.3.0" / "packs" / "chat.jsonl", **bare)
    assert sh(command, "help", "emit").startswith("usage: emit")
    assert len(next(venv.glob("lib/*/site-packages/activegraph_cli/build.stamp")).read_text()) == 12
    assert ("import re" in command.read_text()) <= (" " in name)
