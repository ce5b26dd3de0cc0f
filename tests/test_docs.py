"""The docs are true: their examples run, their links lead somewhere, and the reference is current."""

import re
import shutil
import subprocess
import sys

import pytest
from support.cli import ROOT, created, event, related
from support.stores import sealed_run

from activegraph_cli import commands

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
TASKS = [page for page in PAGES if page.parent.name == "docs" and page.stem not in ("performance", "reference")]
FENCED = re.compile(r"^```.*?^```$", re.M | re.S)
EXAMPLE = re.compile(r"^```(sh|python)\n(.*?)^```$", re.M | re.S)
# The examples need no more of jq than this, and the tests need nothing but Python.
JQ = """jq() { python -c 'import json, sys; [print(json.loads(l)[sys.argv[2][1:]]) for l in sys.stdin]' "$@"; }\n"""


def name_of(page):
    return str(page.relative_to(ROOT))


def anchors_in(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)$", FENCED.sub("", page.read_text()), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [page for page in PAGES if EXAMPLE.search(page.read_text())], ids=name_of)
def test_a_pages_examples_run_in_order_and_print_what_they_say(ag, page):
    blocks = EXAMPLE.findall(page.read_text())
    script = "\n".join(code if kind == "sh" else f"python - <<'PYTHON'\n{code}PYTHON" for kind, code in blocks)
    del ag.env["AG_DIR"]
    if "examples/" in script:
        (ag.cwd / "examples").symlink_to(ROOT / "examples")
    rest = ag.shell("set -eu\n" + ("" if shutil.which("jq") else JQ) + script).out
    for promised in re.findall(r"^# => (.*)$", script, re.M):
        for part in filter(None, promised.split("…")):
            assert part in rest, promised
            rest = rest.partition(part)[2]


@pytest.mark.parametrize("command", commands.every_command(), ids=lambda command: command.name)
def test_a_commands_page_names_its_options_and_its_example_runs(ag, run, command):
    page = ag("help", command.name).out
    assert page.startswith(f"usage: {command.name}")
    assert all(param.spelling in page for param in command.params)
    ag.batch(created("task"), created("task"), related("task#1", "blocks", "task#2"), event("x.a"))
    ag("frame-open")
    variables = {"R": run, "B": ag.fork(run, 2), "HASH": ag.emit("llm.requested").json["hash"], "AG_RUN": ""}
    if "$SEALED_RUN" in page:
        variables["SEALED_RUN"] = sealed_run(ag)
    ag.shell(page.partition("Example:\n")[2], env=variables | {"HOME": str(ag.cwd)})


def test_the_reference_is_current():
    made = subprocess.run([sys.executable, ROOT / "scripts" / "reference.py"], capture_output=True, check=True)
    assert made.stdout == (ROOT / "docs" / "reference.md").read_bytes(), "run scripts/reference.py > docs/reference.md"


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [name for name in map(name_of, PAGES[1:]) if f"]({name})" not in readme] == []


@pytest.mark.parametrize("page", TASKS, ids=name_of)
def test_a_task_page_opens_with_a_sentence_and_has_an_example_that_is_run(page):
    assert re.match(r"# .*\n\n(?![#|-]|```)", page.read_text())
    assert EXAMPLE.search(page.read_text())


@pytest.mark.parametrize("page", [*PAGES, ROOT / "PLAN.md", ROOT / "CONTRIBUTING.md"], ids=name_of)
def test_links_lead_to_a_file_and_a_heading(page):
    prose = re.sub(r"`[^`\n]*`", "", FENCED.sub("", page.read_text()))
    broken = []
    for link in re.findall(r"\]\((?!http)([^)]+)\)", prose):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors_in(target)):
            broken.append(link)
    assert not broken, "\n".join(broken)


def test_the_example_agent_plays(ag):
    shown = ag.shell(f'bash "{ROOT}/examples/planner/play.sh"').out
    assert '"to":{"title":"build it","status":"ready"}' in shown
    assert '{"ok":true,"events":' in shown
    assert '"expected":"done","got":"dropped"' in shown
