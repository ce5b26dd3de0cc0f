"""The three promises, on generated scripts."""

import shutil

import pytest
from hypothesis import Phase, assume, given, settings
from hypothesis import strategies as st
from support.generated import STATEMENTS, Agent, kinds, statements
from support.scale import sized


def examples(quick, thorough):
    # An example takes seconds, so a failure is reported as it was found.
    return settings(max_examples=sized(quick, thorough), phases=[Phase.generate])


def assert_as_if_whole(folder, lines, shares, env=None):
    """`shares` say how far through the script each kill comes."""
    whole, resumed = Agent(folder / "whole", lines), Agent(folder / "resumed", lines, env)
    whole.finish()
    ticks = (whole.ag.cwd / "ticks").read_text().count("\n")
    killed = resumed.finish({1 + int(share * (ticks - 1)) for share in shares})
    (effects, repeats), story = resumed.effects(), (resumed.ag.cwd / "errors").read_text()
    assert killed
    assert (effects, 0) == whole.effects(), story
    assert repeats <= 2 * killed, "only a step that was killed runs twice, and at most two run at once"
    assert resumed.notes() == whole.notes()
    assert "was not used" not in story
    resumed.check()
    assert resumed.effects() == (effects, repeats)


@examples(10, 45)
@given(kinds, st.lists(st.floats(0, 1), min_size=1, max_size=2))
def test_a_script_that_is_killed_has_the_effects_of_a_whole_run_and_checks_clean(tmp_path_factory, chosen, shares):
    assert_as_if_whole(tmp_path_factory.mktemp("agent"), statements(chosen), shares)


@pytest.mark.long
@pytest.mark.parametrize("kind", STATEMENTS)
def test_so_it_is_at_every_step_of_each_kind_of_statement(tmp_path, kind):
    whole = Agent(tmp_path / "whole", lines := statements([kind, "call"]))
    whole.finish()
    for tick in range(1, (whole.ag.cwd / "ticks").read_text().count("\n") - 1):
        resumed = Agent(tmp_path / str(tick), lines)
        resumed.finish([tick])
        assert (resumed.effects()[0], resumed.notes()) == (whole.effects()[0], whole.notes()), tick
        resumed.check()


def test_so_it_is_on_postgresql(tmp_path, postgres):
    lines = statements(["branch", "held call", "react", "parallel"])
    assert_as_if_whole(tmp_path, lines, [0.15, 0.6], {"AG_URL": postgres.new_store()})


def harmful(lines, n):
    """Each way of changing what statement n does, or when."""
    yield "removed", [*lines[:n], *lines[n + 1 :]]
    yield "added", [*lines[:n], "act new", *lines[n:]]
    yield "changed", [*lines[:n], lines[n].replace(str(n), str(n + 50)), *lines[n + 1 :]]
    if n and not any(
        "exec --key" in line for line in lines[n - 1 : n + 1]
    ):  # a child's steps are in a run of their own
        yield "moved", [*lines[: n - 1], lines[n], lines[n - 1], *lines[n + 1 :]]


def harmless(lines):
    yield "talkative", [f"echo step >&2; sleep 0.05; {line}" for line in lines]
    yield "in functions", [f"f{n}() {{ {line}; }}; f{n}" for n, line in enumerate(lines)]
    turned = [" & ".join([*parts[-2::-1], parts[-1]]) for parts in (line.split(" & ") for line in lines)]
    yield "started the other way round", [line.replace("1 2 3", "3 2 1") for line in turned]


@examples(5, 20)
@given(kinds, st.data())
def test_each_harmful_edit_is_red_and_each_harmless_one_green(tmp_path_factory, chosen, data):
    # The edit of a statement's number would reach the numbers of an xargs too.
    n = data.draw(st.integers(0, len(chosen) - 1))
    assume(chosen[n] != "xargs" or n == 0)
    folder, lines = tmp_path_factory.mktemp("agent"), statements(chosen)
    agent = Agent(folder / "here", lines)
    agent.finish()
    agent.check()
    for status, edits in ((7, harmful(lines, n)), (0, harmless(lines))):
        for name, edited in edits:
            agent.write(edited)
            assert agent.check(status=None).status == status, (name, edited)
    agent.write(lines)
    agent.ag.cwd = shutil.copytree(folder / "here", folder / "moved")
    agent.check()
