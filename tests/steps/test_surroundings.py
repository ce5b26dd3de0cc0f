"""A call's folder, its variables and the input that it reads are part of its identity."""

import shlex
import socket
import subprocess

import pytest
from support.agents import ran, script
from support.cli import COMMAND
from support.python_steps import agent_of
from support.recorded import exported
from support.stores import holding

# It notes that it ran where every folder can see it.
CALL = "active-graph call --name t -- sh -c 'echo t >> $AG_DIR/../ran; eval \"$0\"'"


def attempt(ag, agent, *options, **more):
    return ag("exec", "--key", "k", *options, *script(agent.replace("CALL", CALL) + "; test -e go"), **more)


def check(ag, agent, **more):
    return ag("check", exported(ag), *script(agent.replace("CALL", CALL)), **more)


def write(ag, **files):
    for name, text in files.items():
        (ag.cwd / name).write_text(text)


@pytest.mark.parametrize(
    ("agent", "place"),
    [
        ("mkdir -p $(cat word); (cd $(cat word); CALL 'basename $PWD')", "$.folder"),
        ("ORDER=$(cat word) CALL 'echo $ORDER'", "$.env.ORDER"),
        ("export ORDER=$(cat word); CALL 'printenv ORDER'", "$.env.ORDER"),
        ("cat word | CALL cat", "$.input"),
        ("(sleep 0.3; cat word) | CALL 'head -1'", "$.input"),
        ("CALL cat < word", "$.input"),
        ("CALL 'cat /dev/stdin' < word", "$.input"),
        ("cat word | { CALL cat; true; }", "$.input"),
        ("(seq 50000; cat word) | CALL 'tail -1'", "$.input.sha256"),
        ("CALL 'cat $1' <(cat word)", "$.input_1.sha256"),
        ("CALL 'cat $1 $2' <(true) <(sleep 0.3; cat word)", "$.input_2.sha256"),
        ("CALL 'tail -1 ${1#*=}' --body=<(seq 50000; cat word) < /dev/null", "$.input_1.sha256"),
        ("echo x | CALL 'cat >/dev/null; cat /proc/self/fd/7' 7< word", "$.input_1.sha256"),
        ("f() { CONFIG=$1 CALL 'cat $(printenv CON''FIG)'; }; f <(cat word)", "$.input_1.sha256"),
        ("CALL 'cat <&3' 3< <(cat word)", "$.input_1.sha256"),
        ("echo 'cat <&3' > reader; CALL 'sh reader' 3< <(cat word)", "$.input_1.sha256"),
    ],
)
def test_a_call_in_other_surroundings_is_not_served_and_stops_a_resume_or_fails_a_check(ag, agent, place):
    write(ag, word="ann\n")
    assert attempt(ag, agent, status=1).out == attempt(ag, agent, status=1).out == "ann\n"
    write(ag, word="bob\n", go="")
    stopped = attempt(ag, agent, status=7)
    assert (stopped.out, ran(ag)) == ("", ["t"])
    assert f"at {place}, " in stopped.message
    assert attempt(ag, agent, "--no-strict").out == "bob\n"
    assert check(ag, agent).json["ok"]
    write(ag, word="cat\n")
    assert check(ag, agent, status=7).json["files"][0]["divergence"]["path"] == place
    assert ran(ag) == ["t", "t"]


@pytest.mark.parametrize(
    "line",
    [
        "echo $word | CALL 'tr a-z A-Z'",
        "CALL 'tr a-z A-Z < $1' <(echo $word)",
        "echo same | CALL 'cat > /dev/null; tr a-z A-Z < $1' <(echo $word)",
        "echo same | active-graph call --name t --stdin -- sh -c 'echo t >> ran; tr a-z A-Z < $0' <(echo $word)",
        "ag_call --name t -- sh -c 'echo t >> ran; tr a-z A-Z < $0' <(echo $word)",
    ],
)
def test_each_input_finds_its_own_answer_in_any_order(ag, line):
    agent = f'eval "$(active-graph shell)"; for word in $(cat words); do {line}; done'
    write(ag, words="a b c")
    attempt(ag, agent, status=1)
    write(ag, words="c a b d", go="")
    assert attempt(ag, agent).out == "C\nA\nB\nD\n"
    assert len(ran(ag)) == 4


def test_a_lone_call_is_served_the_answer_to_its_own_input_and_variables(ag, run):
    line = f"for word in a b a b; do echo $word | W=$word {CALL} cat; W=$word {CALL} 'echo $W'; done"
    assert ag.shell(line).out.split() == list("aabbaabb")
    assert ag.shell(f"for word in a b a b; do {CALL} 'cat $1' <(echo $word); done").out.split() == list("abab")
    assert len(ran(ag)) == 6


@pytest.mark.parametrize(
    ("line", "printed"),
    [
        ("seq 100000 | CALL 'wc -l'", "100000"),
        ("echo a | CALL 'echo unread'", "unread"),
        ("printf '' | CALL 'wc -c'", "0"),
        ("printf '\\377\\0' | CALL 'wc -c'", "2"),
        ("(yes || true) | CALL 'head -1'", "y"),
        ("CALL 'head -1 $1' <(yes)", "y"),
        ("CALL 'head -1 $1' <(echo ready; exec sleep 20 2>&-)", "ready"),
        ("CALL 'echo unread' <(exec sleep 20 2>&-)", "unread"),
        ("CALL 'echo copied | tee $1' >(cat > /dev/null)", "copied"),
        ("CALL 'echo /dev/fd/9'", "/dev/fd/9"),
        ("while read n <&3; do CALL 'read m < /dev/fd/3; echo $m'; done 3< <(seq 4)", "2 4"),
        ('seq 3 | while read n; do CALL "echo $n"; done', "1 2 3"),
        ('(echo 1; sleep 0.5; echo 2; sleep 0.3) | while read n; do CALL "sleep 0.$((n * 3)); echo $n"; done', "1 2"),
        ('seq 3 > file; while read n; do CALL "echo $n"; done < file', "1 2 3"),
        ("seq 4 | while read n; do echo $n; CALL 'read m; echo +$m'; done", "1 +2 3 +4"),
        ("seq 4 > file; while read n; do echo $n; CALL 'read m; echo +$m'; done < file", "1 +2 3 +4"),
    ],
)
def test_a_served_call_leaves_its_input_as_the_command_did(ag, line, printed):
    agent = f"set -o pipefail; {line}"
    made = attempt(ag, agent, status=1)
    count = len(ran(ag))
    write(ag, go="")
    served = attempt(ag, agent)
    assert made.out.split() == served.out.split() == printed.split()
    assert (len(ran(ag)), served.err) == (count, "")
    assert check(ag, agent).json["ok"]


def test_a_process_substitution_is_known_by_its_content_and_not_by_its_number(ag):
    agent = """eval "exec $(cat number)< <(cat word)"; CALL 'cat $1' /dev/fd/$(cat number)"""
    for number in ("40", "41"):
        write(ag, word="ann", number=number)
        assert (attempt(ag, agent, status=1).out, ran(ag)) == ("ann", ["t"])
    write(ag, word="bob")
    assert "its <(…) number 1" in attempt(ag, agent, status=7).message
    write(ag, number="40", go="")
    made = attempt(ag, agent, "--no-strict")
    assert made.out == "bob"
    assert "at $.input_1" in made.err
    write(ag, number="12")
    assert check(ag, agent).json["ok"]
    assert ran(ag) == ["t", "t"]


def test_a_pipe_in_a_variable_or_behind_a_redirection_is_written_again(ag):
    agent = """f() { L=$1 CALL 'echo one > $L'; }; (f >(cat); CALL 'sh writer' 3> >(cat)) | sort"""
    write(ag, writer="echo two >&3")
    assert attempt(ag, agent, status=1).out == attempt(ag, agent, status=1).out == "one\ntwo\n"
    assert ran(ag) == ["t", "t"]


def test_a_secret_that_was_read_in_part_is_not_stored(ag):
    env = {"AG_REDACT": "PEM", "PEM": "first-line-of-it\nsecond-line"}
    attempt(ag, """echo "$PEM" | CALL 'read line'""", env=env, status=1)
    assert holding(ag.store, "first-line-of-it") == []


@pytest.mark.parametrize("call", ["CALL", "ag_call --name t -- sh -c 'echo t >> ran; eval \"$0\"'"])
def test_a_served_call_writes_to_a_process_substitution_again(ag, call):
    agent = f"""eval "$(active-graph shell)"
    ({call} 'seq 200000 > $1; echo $OPENAI_API_KEY > $2; echo out' >(tail -1) >(cat > /dev/null)) | sort"""
    env = {"OPENAI_API_KEY": "sk-first-0123456789abcdef"}
    assert attempt(ag, agent, env=env, status=1).out == "200000\nout\n"
    write(ag, go="")
    assert attempt(ag, agent, env=env).out == "200000\nout\n"
    assert check(ag, agent, env=env).json["ok"]
    assert (ran(ag), holding(ag.store, "0123456789abcdef")) == (["t"], [])


def test_input_through_a_socket_counts(ag, run):
    def shouted(text):
        ours, theirs = socket.socketpair()
        with ours, theirs:
            ours.sendall(text)
            ours.shutdown(socket.SHUT_WR)
            return subprocess.check_output([COMMAND, *shlex.split(CALL)[1:], "tr a-z A-Z"], stdin=theirs, env=ag.env)

    assert [shouted(text) for text in (b"a", b"b", b"a")] == [b"A", b"B", b"A"]
    assert len(ran(ag)) == 2


def test_a_resume_that_is_not_given_the_scripts_input_again_is_served(ag):
    assert attempt(ag, "CALL cat", stdin="text", status=1).out == attempt(ag, "CALL cat", status=1).out == "text"
    assert ran(ag) == ["t"]


def test_masks_apply_to_all_of_them(ag):
    agent = "(cd $(mktemp -d); date +%s%N | AT=$(date +%s%N) CALL 'cat; echo $AT'; rmdir $PWD)"
    first = attempt(ag, agent, status=1)
    attempt(ag, agent, status=7)
    assert attempt(ag, agent, "--mask", "time", "--mask", "tmp", status=1).out == first.out
    assert ran(ag) == ["t"]


def test_what_the_script_was_given_and_what_the_command_does_not_name_do_not_count(ag):
    agent = "export OTHER=$RANDOM REGION=eu; CALL 'echo $GIVEN $REGION'"
    attempt(ag, agent, env={"GIVEN": "one"}, status=1)
    assert attempt(ag, agent, env={"GIVEN": "two", "REGION": "eu"}, status=1).out == "one eu\n"


def test_a_key_takes_the_place_of_them(ag):
    agent = "cd $(mktemp -d -p .); echo $RANDOM | N=$RANDOM active-graph call --name t --key k -- sh -c 'cat; echo $N'"
    assert attempt(ag, agent, status=1).out == attempt(ag, agent, status=1).out


def test_no_credential_among_them_is_stored(ag):
    agent = """hidden=$(echo hunter)2; export API_TOKEN=$hidden DB=mysql://me:$hidden@host/db
    CALL 'true $API_TOKEN $DB'; echo $hidden | CALL 'cat > /dev/null' --password-stdin"""
    attempt(ag, agent, status=1)
    assert holding(ag.store, "hunter2") == []
    assert holding(ag.store, "@host/db") != []


def test_nor_is_one_that_only_its_shape_shows(ag):
    agent = """end=$(echo 0123456789)abcdef; export GH=ghp_$end HOOK=https://hooks.slack.com/services/T0/B0/$end
    CALL 'true $GH $HOOK'; echo "Authorization: Bearer $end" | CALL 'cat > /dev/null'"""
    attempt(ag, agent, status=1)
    assert holding(ag.store, "0123456789abcdef") == []


def test_what_a_process_substitution_gives_is_not_stored_and_a_password_there_does_not_count(ag):
    agent = """CALL 'cat $1 > /dev/null' <(echo hunter$((1 + 1)))
    CALL 'cat $2 > /dev/null' --password-file <(echo $RANDOM$RANDOM)
    CALL 'read -r line < /dev/fd/$2' --passphrase-fd 3 3<<< $RANDOM$RANDOM"""
    attempt(ag, agent, status=1)
    attempt(ag, agent, status=1)
    assert (ran(ag), holding(ag.store, "hunter2")) == (["t"] * 3, [])


def test_the_token_of_a_card_counts_and_is_not_stored(ag):
    agent = "for who in $(cat words); do CARD_TOKEN=tok-$who CALL 'echo $CARD_TOKEN | cut -c5-'; done"
    write(ag, words="ann bob")
    attempt(ag, agent, status=1)
    write(ag, words="bob ann")
    assert attempt(ag, agent, status=1).out == "bob\nann\n"
    assert holding(ag.store, "tok-ann") == []


@pytest.mark.parametrize(
    "text", ["http://shop/l?token=@", "sk_order_2027_000000_@", "https://hooks.slack.com/services/T0000/B0000/@"]
)
@pytest.mark.parametrize("line", ["echo TEXT | CALL 'tail -c4'", "LINK=TEXT CALL 'echo $LINK | tail -c4'"])
def test_so_it_is_with_data_that_only_looks_like_a_credential(ag, line, text):
    line = line.replace("TEXT", f'"{text}"'.replace("@", "$who"))
    agent = f"for who in $(cat words); do {line}; done"
    write(ag, words="ann bob")
    attempt(ag, agent, status=1)
    write(ag, words="bob ann")
    assert attempt(ag, agent, status=1).out == "bob\nann\n"
    assert holding(ag.store, text.replace("@", "ann")) == []


def test_a_known_key_in_a_variable_does_not_count(ag):
    agent = """HEADER="Bearer $OPENAI_API_KEY" CALL 'true $HEADER'"""
    for key in ("sk-first-0123456789abcdef", "sk-other-0123456789abcdef"):
        attempt(ag, agent, status=1, env={"OPENAI_API_KEY": key})
    assert ran(ag) == ["t"]


def test_a_function_in_another_folder_is_another_step(ag):
    agent = agent_of(
        ag,
        """
        @step
        def where() -> str:
            return os.path.basename(os.getcwd())

        for name in sys.argv[1:]:
            os.makedirs(name, exist_ok=True)
            os.chdir(name)
            print(where())
            os.chdir("..")
        sys.exit(1)
        """,
    )
    ag("exec", "--key", "k", "--", *agent, "a", "b", status=1)
    assert ag("exec", "--key", "k", "--no-strict", "--", *agent, "b", "c", status=1).out == "b\nc\n"


def test_the_shell_library_serves_no_call_for_another_variable_or_folder(ag):
    agent = """eval "$(active-graph shell)"; mkdir -p $(cat word)
    export W=$(cat word); ag_call --name v -- printenv W; (cd $W; ag_call --name f -- pwd)"""
    write(ag, word="ann")
    attempt(ag, agent, status=1)
    write(ag, word="bob")
    assert attempt(ag, agent, "--no-strict", status=1).out.split() == ["bob", str(ag.cwd / "bob")]
