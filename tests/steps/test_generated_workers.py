"""The three promises, on generated scripts with threads, tasks and processes, under each signal."""

import itertools
import random

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from support.generated_workers import (
    HANDLERS,
    JOBS,
    PYTHON,
    SHELL,
    SIGNALS,
    TARGETS,
    Interruption,
    Operator,
    Script,
    interruptions,
    scripts,
)
from support.scale import sized

PAIRS = list(itertools.product(SIGNALS, TARGETS))


def examples(quick, thorough):
    # An example takes seconds, so a failure is reported as it was found.
    return settings(max_examples=sized(quick, thorough), phases=[Phase.generate])


def assert_promises_hold(folder, preloaded, script, planned, env=None):
    with Operator(folder, script, preloaded, env) as operator:
        operator.finish(planned)
        assert operator.signals_sent[:1] == planned[:1]
        operator.assert_each_effect_once()
        operator.assert_each_worker_kept_its_answer()
        operator.ag("verify", "--all")
        operator.assert_checks_are_green(sized(2, 3))


def test_threads_tasks_and_forked_workers_go_on_after_a_kill(tmp_path, preloaded):
    script = Script([("thread pool", "work"), ("race that cancels", "work"), ("forked executor", "at_once")])
    assert_promises_hold(tmp_path, preloaded, script, [Interruption("KILL", "exec", 25)])


@examples(3, 18)
@given(scripts(PYTHON), st.data())
def test_a_python_script_has_each_effect_once_and_checks_clean(tmp_path_factory, preloaded, script, data):
    assert_promises_hold(tmp_path_factory.mktemp("agent"), preloaded, script, data.draw(interruptions(script)))


@examples(1, 4)
@given(scripts(SHELL), st.data())
def test_so_has_a_shell_script(tmp_path_factory, preloaded, script, data):
    assert_promises_hold(tmp_path_factory.mktemp("agent"), preloaded, script, data.draw(interruptions(script)))


@pytest.mark.long
@pytest.mark.parametrize(("kind", "pair"), list(zip(PYTHON | SHELL, itertools.cycle(PAIRS))), ids=str)
def test_so_it_is_for_each_kind_of_workers_and_each_signal_to_each_target(tmp_path, preloaded, kind, pair):
    rng = random.Random(kind)
    script = Script([(kind, rng.choice(JOBS))], rng.choice(list(HANDLERS)))
    planned = [Interruption(*pair, rng.randint(2, 4) if "race" in kind else rng.randint(4, 9))]
    assert_promises_hold(tmp_path, preloaded, script, planned)


@pytest.mark.long
@pytest.mark.parametrize("target", TARGETS)
def test_a_script_that_exits_0_from_within_a_step_is_not_done(tmp_path, preloaded, target):
    script = Script([("one thread", "at_once")], "exit 0")
    assert_promises_hold(tmp_path, preloaded, script, [Interruption("TERM", target, 4)])


def test_so_it_is_on_postgresql(tmp_path, preloaded, postgres):
    script = Script([("gather", "work"), ("forked pool", "work"), ("race of threads", "work")])
    planned = [Interruption("INT", "group", 8), Interruption("KILL", "exec", 20)]
    assert_promises_hold(tmp_path, preloaded, script, planned, {"AG_URL": postgres.new_store()})
