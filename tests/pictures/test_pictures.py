"""Drawings of the graph, read back through Graphviz, and the tree of forks."""

import re
import subprocess
from xml.etree import ElementTree

import pytest
from support.cli import TIMEOUT_S, created, event, program, related, updated

# Each text, and how a drawing shows it.
AWKWARD = {
    text: text
    for text in (
        '"] ; x -> y ["', "ends in \\", "\\N \\G \\l", "</script><img src=x onerror=alert(1)>",
        "&lt; &#35; #35; #quot;", "%%{init: {}}%%", "`**bold**` _a_", "end", "direction TB", "fa:fa-car $$x^2$$",
        "1. a|b", "- www.a.b", "é 漢 🙂",
    )
} | {"one\ntwo": "one\\ntwo", "\x1b[31m\x9b\u202e": "\\u001b[31m\\u009b\\u202e"}  # fmt: skip


def drawn(ag, *args):
    """What Graphviz shows: each box's other lines by its first, and each arrow as (box, label, box)."""
    source = ag("graph", "--format", "dot", *args).out.encode()
    done = subprocess.run([program("dot"), "-Tsvg"], input=source, capture_output=True, timeout=TIMEOUT_S, check=True)
    assert done.stderr == b""
    shapes = {"node": [], "edge": []}
    for group in ElementTree.fromstring(done.stdout).findall("{*}g/{*}g"):
        shapes[group.get("class")].append((group.findtext("{*}title"), [t.text for t in group.findall("{*}text")]))
    titles = {name: lines[0] for name, lines in shapes["node"]}
    arrows = {(titles[name.split("->")[0]], label, titles[name.split("->")[1]]) for name, (label,) in shapes["edge"]}
    return {lines[0]: lines[1:] for _, lines in shapes["node"]}, arrows


def charted(ag, *args):
    """The same from a flowchart, each line of which must be one of three plain statements."""
    first, *statements = ag("graph", "--format", "mermaid", *args).out.splitlines()
    assert first == "flowchart LR"
    label = r"((?:[\w ,.?'/…-]|#\d+;|: |<br>)*)"
    boxes, arrows = {}, set()

    def read(text):
        decoded = re.sub(r"#(\d+);", lambda found: chr(int(found[1])), text)
        assert not re.search(r"\$\$|\\n|:fa-", decoded)
        return decoded.replace("\N{WORD JOINER}", "")

    for statement in statements:
        assert not re.search(r"direction\s", statement)
        if box := re.fullmatch(rf'  (n\d+)\("{label}"\):::\w+', statement):
            boxes[box[1]] = [read(line) for line in box[2].split("<br>")]
        elif arrow := re.fullmatch(rf'  (n\d+) -->\|"{label}"\| (n\d+)', statement):
            arrows.add((boxes[arrow[1]][0], read(arrow[2]), boxes[arrow[3]][0]))
        else:
            assert re.fullmatch(r"  classDef \w+ [\w:#,-]+", statement)
    return {lines[0]: lines[1:] for lines in boxes.values()}, arrows


@pytest.fixture(params=[drawn, charted], ids=["dot", "mermaid"])
def picture(request, ag, run):
    return lambda *args: request.param(ag, *args)


def test_a_drawing_honours_the_filters(ag, picture):
    assert picture() == ({}, set())
    blocks, owns, lost = ("task#1", "blocks", "task#2"), ("user#1", "owns", "task#1"), ("task#2", "needs", "gone#1")
    ag.batch(
        *(created("task", {"n": 1}), created("task"), created("user"), created("note")),
        *(related(*blocks), related(*owns), related(*lost), updated("task#1", {"n": 2**70})),
    )
    boxes, arrows = picture()
    assert boxes == {"task#1": [f"n: {2**70}"], "task#2": [], "user#1": [], "note#1": [], "gone#1": ["(missing)"]}
    assert arrows == {blocks, owns, lost}
    assert picture("--at", 2) == ({"task#1": ["n: 1"]}, set())
    for options, ids, edges in (
        ("--kind task", "task#1 task#2", {blocks}),
        ("--id task#1", "task#1 task#2 user#1", {blocks, owns}),
        ("--id task#1 --kind user", "", set()),
        ("--id note#1", "note#1", set()),
        ("--id gone#1", "gone#1 task#2", {lost}),
        ("--nodes", "task#1 task#2 user#1 note#1", set()),
        ("--edges --kind owns", "user#1 task#1", {owns}),
        ("--from task#2", "task#2 gone#1", {lost}),
        ("--to task#2", "task#1 task#2", {blocks}),
    ):
        boxes, arrows = picture(*options.split())
        assert (set(boxes), arrows) == (set(ids.split()), edges), options


def test_users_text_stays_text(ag, picture):
    for n, text in enumerate(AWKWARD, 1):
        ag.batch(created("a", {text: text}), related(f"a#{n}", text, text))
    boxes, arrows = picture()
    for n, shown in enumerate(AWKWARD.values(), 1):
        assert (boxes[f"a#{n}"], boxes[shown]) == ([f"{shown}: {shown}"], ["(missing)"])
        assert (f"a#{n}", shown, shown) in arrows
    assert len(arrows) == len(AWKWARD)


def test_any_data_makes_a_short_label(ag, picture):
    wide = {"long": "x" * 100_000, "half": "\ud800\0", "list": [1, {}], "null": None, "e": 1, "f": 2}
    ag.batch(created("a", wide), event("object.created", {"kind": "a", "data": [1, 2]}))
    lines = [f"long: {'x' * 47}…", "half: \\ud800\\u0000", "list: [1,{}]", "null: null", "… 2 more"]
    assert picture()[0] == {"a#1": lines, "a#2": ["[1,2]"]}


def test_json_is_the_default_and_another_format_is_refused(ag, run):
    ag.batch(created("a"))
    assert ag("graph", "--format", "json").json == ag("graph").json
    assert "--format must be" in ag("graph", "--format", "svg", status=2).message
    assert ag("graph", "--format", "dot", "--at", 9, status=2).out == ""


def test_a_chart_past_mermaids_limits_comes_with_a_warning(ag, run):
    ag.batch(created("a"), *(related("a#1", f"k{n}", "a#1") for n in range(501)))
    assert ag("graph", "--format", "mermaid", "--at", 502).warnings == []
    assert "this has 501" in ag("graph", "--format", "mermaid").warnings[0]


@pytest.fixture
def family(ag):
    root = ag.start("--goal", "one\ntwo \x1b[31m", "--tags", '["t"]')
    other = ag.start()
    first, second = ag.fork(root, 1, "--goal", "first"), ag.fork(root, 0)
    grandchild = ag.fork(first, 1, "--tags", '["t"]')
    ag("run-end", "--run", first)
    return root, first, grandchild, second, other


def test_a_tree_has_each_fork_below_its_parent(ag, family):
    root, first, grandchild, second, other = family
    assert ag("runs", "--tree").out.splitlines() == [
        f"{root}  live  last seq 1  one\\ntwo \\u001b[31m",
        f"├── {first}  done  fork at 1  last seq 2  first",
        f"│   └── {grandchild}  live  fork at 1  last seq 1",
        f"└── {second}  live  fork at 0  last seq 0",
        f"{other}  live  last seq 1",
    ]
    usual = {row["run"]: row for row in ag("runs").lines}
    expected = [usual[run] | {"depth": depth} for run, depth in zip(family, (0, 1, 2, 1, 0), strict=True)]
    assert ag("runs", "--tree", "--json").lines == ag("--json", "runs", "--tree").lines == expected


def test_a_filtered_tree_keeps_descent(ag, family):
    root, first, grandchild, *_ = family
    assert ag("runs", "--tree", "--tag", "t").out.splitlines()[1:] == [
        f"└── {grandchild}  live  fork of {first} at 1  last seq 1"
    ]
    assert ag("runs", "--tree", "--status", "done").out == f"{first}  done  fork of {root} at 1  last seq 2  first\n"
    assert ag("runs", "--tree", "--status", "failed").out == ""


def test_a_tree_may_be_deeper_than_the_recursion_limit(ag, run):
    ag.sql(
        "ag-catalog.db",
        "WITH RECURSIVE chain (n) AS (SELECT 2 UNION ALL SELECT n + 1 FROM chain WHERE n <= 4000)"
        " INSERT INTO runs (rid, run_id, seg_id, parent_rid, fork_seq, goal, started_ms, env, tags)"
        " SELECT n, printf('r1700000000-%04x', n), seg_id, n - 1, 1, goal, started_ms, env, tags FROM chain, runs",
    )
    lines = ag("runs", "--tree").out.splitlines()
    assert "[depth 4000] r1700000000-0fa1" in lines[-1]
    assert max(map(len, lines)) < 120
    assert [row["depth"] for row in ag("runs", "--tree", "--json").lines] == [*range(4001)]
