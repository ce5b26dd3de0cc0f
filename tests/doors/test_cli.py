import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.cli import created, on_terminal, related, updated

from activegraph_cli import __version__, commands
from activegraph_cli.doors.cli import argv, typer_app


@given(st.data())
def test_the_quick_binder_agrees_with_typer(data):
    command = data.draw(st.sampled_from(commands.every_command()))
    values = st.sampled_from(["x", "", "a=b", "-", "--", "--run", "-1", "{}"])
    choices = [values.map(lambda value: [value])]
    for param in command.params:
        if param.is_flag:
            choices.append(st.just([param.option]))
        elif param.option:
            choices += [
                values.map(lambda v, o=param.option: [o, v]),
                values.map(lambda v, o=param.option: [f"{o}={v}"]),
            ]
    words = [word for group in data.draw(st.lists(st.one_of(choices), max_size=4)) for word in group]
    if (quick := argv.bind(command, words)) is not None:
        assert typer_app.bind(command, words) == quick


@pytest.mark.parametrize(
    ("args", "named"),
    [
        ([], "no command"),
        (["emti"], "emti"),
        (["help", "nothing"], "nothing"),
        (["events", "--sinec", "1"], "--since"),
        (["events", "--type"], "--type"),
        (["events"], "--run is missing"),
        (["stats", "extra"], "extra"),
        (["stats", "--", "extra"], "extra"),
        (["fork", "r1700000000-abcd"], "SEQ is missing"),
        (["stats", "--dir"], "--dir"),
    ],
)
def test_a_usage_error_is_json_and_names_its_cause(ag, args, named):
    done = ag(*args, status=2)
    assert (done.out, done.error["code"], ag.store.exists()) == ("", -32602, False)
    assert named in done.message


def test_values_and_the_body_are_never_taken_for_options(ag):
    ag.start("--goal", "--help")
    ag.start("--goal", "--dir=x")
    assert [row["goal"] for row in ag("runs").lines] == ["--help", "--dir=x"]
    body = ["prog", "--help", "--dir", "x", "--", "--payload@f", ""]
    assert ag("behavior-add", "--name", "b", "--on", "x.a", "--", *body).json["argv"] == body


def test_help_and_version_need_nothing(ag):
    ag.env["AG_BLOB_MIN"] = "bad"
    assert ag("version").out == ag("--version").out == f"{__version__}\n"
    assert "help <command>" in ag("help").out == ag("-h").out
    assert ag("emit", "--help").out == ag("help", "emit").out
    assert ag("help", "emit").out.startswith("usage: emit --run RUN ")
    assert "AG_BLOB_MIN" in ag("init", status=2).message
    assert not ag.store.exists()


def test_help_opens_with_a_dozen_commands_and_names_every_other_once(ag):
    _usage, _purpose, first, others, _topics = ag("help").out.split("\n\n")
    everyday = re.findall(r"^  (\S+)", first, re.M)
    assert " ".join(everyday) == "exec call llm export check runs show calls report fork diff approve"
    named = re.sub(r"^  [A-Z].*?  ", "", others.partition("\n")[2], flags=re.M).replace(",", " ").split()
    assert sorted(everyday + named) == sorted(commands.MODULES)


def test_help_all_says_what_each_command_does(ag):
    shown = " ".join(ag("help", "all").out.split())
    assert all(f"{command.name} {command.summary}" in shown for command in commands.every_command())


def test_closed_standard_streams_harm_nothing(ag, run):
    ag.shell("active-graph emit --type x.a --payload {} <&- >&- 2>&-")
    assert len(ag.events()) == 2


@pytest.fixture
def hostile(ag):
    text = "[bold]x[/bold] \x1b]0;owned\x07 \x9b31m"
    run = ag.env["AG_RUN"] = ag.start("--goal", text)
    ag.batch(created("a", {"t": text}), related("a#1", text, "a#1"), updated("a#1", {"t": "new", text: 1}, caused_by=3))
    ag("behavior-add", "--name", "b", "--on", "x.a", "--", text)
    return run, ag.fork(run, 2)


def test_every_drawing_keeps_users_text_as_text(ag, hostile):
    views = [["runs"], ["events"], ["graph"], ["graph", "--edges"], ["query", "(a)"], ["behaviors"], ["diff", *hostile]]
    for view in (*views, ["explain", "--obj", "a#1"]):
        shown = on_terminal(ag, *view, env={"NO_COLOR": "1"}, columns=300)
        assert "[bold]x[/bold]" in shown, view
        assert not set(shown) & set("\x1b\x07\x9b"), view


def test_a_held_patch_is_shown_whole_and_as_text(ag, hostile):
    text = "[bold]\x1b\x9b" + "x" * 900 + "THE END"
    ag(
        "propose",
        "--reason",
        text,
        "--type",
        "object.updated",
        "--payload",
        json.dumps({"id": "a#1", "patch": {"t": text}}),
    )
    shown = on_terminal(ag, "pending", env={"NO_COLOR": "1"}, columns=1000)
    assert (shown.count("THE END"), '- t: "new"' in shown, set(shown) & set("\x1b\x9b")) == (2, True, set())


def test_a_terminal_gets_tables_colours_trees_and_sentences(ag, hostile):
    assert "─" in on_terminal(ag, "events")
    assert "─" in on_terminal(ag, "insights")
    assert "└── " in on_terminal(ag, "explain", "--obj", "a#1")
    assert 't: \x1b[31m"new"\x1b[0m → \x1b[32m' in on_terminal(ag, "diff", *hostile)
    assert on_terminal(ag, "fork", hostile[0], 99, env={"NO_COLOR": "1"}).startswith("Error: seq must be from 0 to 4")
    assert on_terminal(ag, "stats", "--json").replace("\r", "") == ag("stats").out
    assert on_terminal(ag, "--json", "nothing").startswith('{"error":')
