"""A call that failed or was cut off is told from the next by the input that it had read."""

import pytest
from support.agents import script
from support.recorded import exported

# It notes whom it pays and under which key. For a name in the file `stuck` it then ends in some bad way.
PAY = "READ; echo $who $AG_STEP >> paid; if grep -qx $who stuck; then END; fi; echo receipt-$who"
INPUTS = {
    "pipe": ("echo $who | CALL", "who=$(cat)"),
    "substitution": ("CALL <(echo $who)", "who=$(cat $0)"),
    "file": ("echo $who > item; CALL < item", "who=$(cat)"),
    "file of a function": ("echo $who > item; f() { CALL; }; f < item", "who=$(cat); sleep 0.5"),
    "pipe of a function": ("f() { CALL; }; echo $who | f", "who=$(cat)"),
    "unread pipe": ("echo $who > name; echo $who | CALL", "who=$(cat name); sleep 0.2"),
    "part of a pipe": ('printf "%s\\nrest\\n" $who | CALL', "read who; sleep 0.3"),
    "end of a long pipe": ("(seq 30000; echo $who) | CALL", "who=$(tail -1)"),
}
ENDS = {"killed": "kill -9 $PPID; exit", "timed out": "sleep 9", "failed": "exit 3"}


def paying(input, end, options=""):
    line, read = INPUTS[input]
    command = PAY.replace("READ", read).replace("END", ENDS[end])
    limit = "--timeout 2" if end == "timed out" else ""
    call = line.replace("CALL", f"active-graph call --name pay {options} {limit} -- sh -c '{command}'")
    return f"for who in $(cat todo); do {call} || $(cat otherwise); done"


def set_up(ag, todo, stuck="", otherwise="exit 1"):
    for name, text in {"todo": todo, "stuck": stuck, "otherwise": otherwise}.items():
        (ag.cwd / name).write_text(text)


def payments(ag):
    return [tuple(line.split()) for line in (ag.cwd / "paid").read_text().splitlines()]


def assert_a_key_for_each(ag, names):
    paid = payments(ag)
    assert [who for who, _ in paid] == names.split()
    assert len(set(paid)) == len({key for _, key in paid}) == len(set(names.split()))


@pytest.mark.parametrize(
    ("input", "end"), [*((input, "killed") for input in INPUTS), ("pipe", "timed out"), ("file", "failed")]
)
def test_each_input_keeps_its_own_step_id_on_a_resume(ag, input, end):
    agent = script(paying(input, end))
    set_up(ag, "ann bob cy", stuck="bob")
    ag("exec", "--key", "k", *agent, status=1)
    set_up(ag, "ann cy bob")
    assert ag("exec", "--key", "k", "--strict", *agent).out.split() == ["receipt-ann", "receipt-cy", "receipt-bob"]
    assert_a_key_for_each(ag, "ann bob cy bob")
    assert ag("check", exported(ag), *agent).json["ok"]


@pytest.mark.parametrize("end", ["killed", "failed"])
@pytest.mark.parametrize("input", ["pipe", "file", "unread pipe"])
def test_so_it_does_within_one_attempt(ag, input, end):
    set_up(ag, "bob cy ann bob cy", stuck="bob\ncy", otherwise="true")
    ag("exec", "--key", "k", *script(paying(input, end)))
    assert_a_key_for_each(ag, "bob cy ann bob cy")


@pytest.mark.parametrize("options", ["", "--once"])
def test_and_outside_a_script(ag, run, options):
    set_up(ag, "bob cy ann bob ann cy", stuck="bob\ncy", otherwise="true")
    assert ag.shell(paying("pipe", "failed", options)).out.split() == ["receipt-ann"] * 2
    assert_a_key_for_each(ag, "bob cy ann bob cy")


def test_and_after_a_kill_there(ag, run):
    set_up(ag, "bob ann bob", stuck="bob", otherwise="true")
    ag.shell(paying("pipe", "killed"))
    assert_a_key_for_each(ag, "bob ann bob")


@pytest.mark.parametrize(
    ("input", "end"), [("pipe", "killed"), ("substitution", "killed"), ("unread pipe", "timed out")]
)
def test_a_settled_answer_is_served_only_to_its_own_input(ag, input, end):
    agent = script(paying(input, end, "--once"))
    set_up(ag, "bob cy", stuck="bob")
    ag("exec", "--key", "k", *agent, status=1)
    set_up(ag, "cy bob")
    assert "(seq 2)" in ag("exec", "--key", "k", *agent, status=8).message
    ag("settle", "--run", "key:k", "2", "--answer", "by-hand\n")
    ag("exec", "--key", "k", *agent, status=7)
    assert ag("exec", "--key", "k", "--no-strict", *agent).out.split() == ["receipt-cy", "by-hand"]
    assert_a_key_for_each(ag, "bob cy")


def test_a_failure_that_the_script_went_on_from_is_served_to_its_own_input(ag):
    agent = script(paying("pipe", "failed") + "; test -e go || kill -9 $$")
    set_up(ag, "bob cy", stuck="bob", otherwise="echo skipped")
    first = ag("exec", "--key", "k", *agent, status=137)
    (ag.cwd / "go").touch()
    assert ag("exec", "--key", "k", *agent).out == first.out == "skipped\nreceipt-cy\n"
    assert ag("check", exported(ag), *agent).json["ok"]
    assert_a_key_for_each(ag, "bob cy")


def test_a_fork_knows_what_an_inherited_try_had_read(ag):
    agent = script(paying("pipe", "killed"))
    set_up(ag, "bob cy", stuck="bob")
    ag("exec", "--key", "k", *agent, status=1)
    fork = ag("fork", "key:k", "2").json["run"]
    set_up(ag, "cy bob")
    ag("exec", "--run", fork, *agent)
    assert_a_key_for_each(ag, "bob cy bob")


def test_a_retry_that_fails_before_it_reads_is_still_known_by_its_input(ag):
    agent = """pay() { active-graph call --name pay -- sh -c 'rm down 2>/dev/null && exit 1
    who=$(cat); echo $who $AG_STEP >> paid; test $who = cy || { touch down; exit 1; }'; }
    for who in bob bob cy; do echo $who > item; pay < item || true; done"""
    ag("exec", *script(agent))
    assert_a_key_for_each(ag, "bob cy")


@pytest.mark.parametrize("number", [0, 3])
def test_failed_calls_take_no_more_of_a_loops_stream_than_they_read(ag, number):
    agent = f"""while read n <&{number}; do
    active-graph call --name t -- sh -c 'read m <&{number}; echo $m; exit 1' || echo $n
    done {number}< <(printf '%s\\n' 1 a-long-line 2 b 3 c)"""
    assert ag("exec", *script(agent)).out.split() == ["a-long-line", "1", "b", "2", "c", "3"]


def test_so_it_is_on_postgresql(ag, postgres):
    ag.env["AG_URL"] = postgres.new_store()
    test_each_input_keeps_its_own_step_id_on_a_resume(ag, "pipe", "killed")
