"""A command as the model: the prompt on its stdin, the answer on its stdout."""

from __future__ import annotations

import os
import select
import subprocess
import time
from collections.abc import Mapping

from activegraph_cli.errors import Error, InvalidError
from activegraph_cli.llm.deadline import Deadline
from activegraph_cli.llm.question import Answer, Question
from activegraph_cli.process.pipes import EXIT_POLL_S, GRACE_S, end_group, passable, send, tethered

# Messages do not quote the command line, which may hold a key.
_NAME = "the --via command"
_CHUNK_BYTES = 1 << 16


def ask_command(
    command: str, question: Question, environment: Mapping[str, str], deadline: Deadline, max_bytes: int
) -> Answer:
    with _start(command, question, environment) as process, tethered(process):
        try:
            output = _exchange(process, question.prompt.encode(), deadline, max_bytes)
            status = process.wait(deadline.left_s())
        except BaseException as cause:
            end_group(process)
            if isinstance(cause, subprocess.TimeoutExpired):
                raise deadline.missed(_NAME) from None
            raise
    if status:
        raise Error(f"{_NAME}: " + (f"exit status {status}" if status > 0 else f"killed by signal {-status}"))
    try:
        return Answer(output.decode(), None, None, None, False, "via", 1)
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


def _exchange(process: subprocess.Popen[bytes], prompt: bytes, deadline: Deadline, max_bytes: int) -> bytearray:
    assert process.stdin and process.stdout  # noqa: PT018
    into, out = process.stdin.fileno(), process.stdout.fileno()
    os.set_blocking(into, False)
    poller = select.poll()
    poller.register(into, select.POLLOUT)
    poller.register(out, select.POLLIN)
    output, unsent, open_pipes, exited_at = bytearray(), memoryview(prompt), 2, None
    while open_pipes:
        for descriptor, _ in poller.poll(1000 * min(deadline.left_s(), EXIT_POLL_S)):
            if descriptor == into and (unsent := unsent[send(into, unsent) :]):
                continue
            if descriptor == out and (chunk := os.read(out, _CHUNK_BYTES)):
                output += chunk
                continue
            poller.unregister(descriptor)
            (process.stdin if descriptor == into else process.stdout).close()
            open_pipes -= 1
        if len(output) > max_bytes:
            raise Error(f"{_NAME}: its output is longer than {max_bytes} bytes")
        if open_pipes and not deadline.left_s():
            raise deadline.missed(_NAME)
        if open_pipes and process.poll() is not None:
            exited_at = exited_at or time.monotonic()
            if time.monotonic() > exited_at + GRACE_S:
                end_group(process)  # what it left in the background holds its pipes open
                break
    return output
