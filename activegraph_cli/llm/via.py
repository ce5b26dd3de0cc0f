"""A command as the model: the prompt on its stdin, the answer on its stdout."""

from __future__ import annotations

import subprocess
from collections.abc import Mapping

from activegraph_cli.errors import Error, InvalidError
from activegraph_cli.llm.deadline import Deadline
from activegraph_cli.llm.question import Answer, Question, Tokens
from activegraph_cli.process.pipes import TimedOut, end_group, exchange, failure_of, is_held_open, passable, tethered

# Messages do not quote the command line, which may hold a key.
_NAME = "the --via command"


def ask_command(
    command: str, question: Question, environment: Mapping[str, str], deadline: Deadline, max_bytes: int
) -> Answer:
    output = bytearray()
    with _start(command, question, environment) as process, tethered(process):
        try:
            for _, chunk in exchange(process, question.prompt.encode(), deadline.left_s):
                output += chunk
                if len(output) > max_bytes:
                    raise Error(f"{_NAME}: its output is longer than {max_bytes} bytes")
        except BaseException as cause:
            end_group(process)
            raise deadline.missed(_NAME) if isinstance(cause, TimedOut) else cause from None
        if is_held_open(process):
            end_group(process)
    if process.returncode:
        raise Error(f"{_NAME}: {failure_of(process.returncode)}")
    try:
        return Answer(output.decode(), Tokens(), None, False, "via", 1)
    except UnicodeDecodeError:
        raise Error(f"{_NAME}: its output is not valid UTF-8") from None


def _start(command: str, question: Question, environment: Mapping[str, str]) -> subprocess.Popen[bytes]:
    # All are set, so that `set -u` works and a nested call inherits none from the outer one.
    described = {
        "AG_LLM_MODEL": question.model,
        "AG_LLM_SYSTEM": question.system or "",
        "AG_LLM_SCHEMA": question.schema or "",
        "AG_LLM_MAX_TOKENS": "" if question.max_tokens is None else str(question.max_tokens),
        "AG_LLM_TEMPERATURE": question.temperature or "",
    }
    argv, pipe = ["/bin/sh", "-c", passable(command)], subprocess.PIPE
    try:
        described = {name: passable(text) for name, text in described.items()}
        return subprocess.Popen(
            argv, bufsize=0, stdin=pipe, stdout=pipe, env={**environment, **described}, start_new_session=True
        )
    except (OSError, ValueError) as cause:
        hint = "the system prompt and the schema travel in its environment, which holds no NUL and little text"
        raise InvalidError(f"cannot start {_NAME}: {getattr(cause, 'strerror', cause)}", hint=hint) from None
