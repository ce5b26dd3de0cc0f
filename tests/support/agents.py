"""Small scripts, and a tool that counts how often it really runs."""

import shlex

PRELUDE = """set -eu
# ask NAME [WORD]: the tool notes NAME in `ran`, fails while `broken.NAME` exists, and prints NAME and its turn.
ask() {
  active-graph call ${FRESH:+--fresh} --name "$1" -- \\
    sh -c 'echo $0 >> ran; ! [ -e broken.$0 ] && echo $0 $(grep -cx $0 ran)' "$@"
}
note() { active-graph emit --type object.created --payload "{\\"kind\\":\\"note\\",\\"data\\":\\"$1\\"}"; }
# within TEXT: a call whose command is a script too.
within() { active-graph call --name within -- bash -ec "$1"; }
export -f ask note within
"""


def script(text):
    return ["--", "bash", "-c", PRELUDE + text]


def behavior(ag, name, text, *subscription):
    ag("behavior-add", "--name", name, *(subscription or ("--on", "x.go")), *script(text))


def ran(ag):
    path = ag.cwd / "ran"
    return path.read_text().split() if path.exists() else []


def say(payload):
    """A line of shell that prints a batch line."""
    return "echo " + shlex.quote(f'{{"type":"x.said","payload":{payload}}}')
