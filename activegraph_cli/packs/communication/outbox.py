"""Sending what is queued, each message at most once."""

import errno
import json
import os
import subprocess

from activegraph_cli import BusyError, Context, Error, HeldError, InvalidError

from .steps import Record

_CONTENT = ("channel", "to", "text")
# A call that a timeout or a signal ended may or may not have had its effect.
_CUT_OFF = (124, *range(129, 193))


def queued(context: Context) -> list[Record]:
    found = context.store.query(context.run, "(o:outgoing)", where="o.data ->> 'status' = 'queued'")
    return [match["bind"]["o"] for match in found]


def send_queued(context: Context, left_out: set[str]) -> tuple[list[str], list[Error]]:
    """The ids of the messages that were sent, and why each of the others was not. One does not hold up the next."""
    sent, faults = [], []
    for node in (node for node in queued(context) if node["id"] not in left_out):
        try:
            _send(context, node)
            sent.append(node["id"])
        except BusyError:  # another tick is sending it
            continue
        except Error as error:
            faults.append(error.at(f"{node['id']} is not sent"))
    return sent, faults


def _send(context: Context, node: Record) -> None:
    store, run, tries = context.store, context.run, node["data"].get("tries", 0) + 1
    request = json.dumps({"id": node["id"]} | {key: node["data"][key] for key in _CONTENT})
    answer = store.call(run, "deliver", stdin=request, key=node["id"], once=True)
    if answer["exit"] in _CUT_OFF:
        raise HeldError(
            "its channel was cut off, so it may have gone out", hint="the next tick says how to settle that"
        )
    patch: Record = {"status": "sent", "error": None}
    if answer["exit"]:
        reason = f"{answer['stdout'].strip()} {answer.get('stderr', '').strip()}".strip()[-500:]
        patch = {
            "status": "queued" if tries < context.settings["max_tries"] else "failed",
            "tries": tries,
            "error": reason,
        }
    store.emit(run, "object.updated", {"id": node["id"], "patch": patch}, actor="communication")
    if answer["exit"]:
        raise Error(
            patch["error"], hint="the next tick tries again" if patch["status"] == "queued" else "it is given up"
        )


def deliver(context: Context) -> None:
    """The tool. It takes only what is in the outbox, so calling it is no way round an approval."""
    message = context["input"]
    found = [node["data"] for node in context.store.graph(context.run, kind="outgoing", id=message["id"])]
    if not found or found[0] | {key: message[key] for key in _CONTENT} | {"status": "queued"} != found[0]:
        raise InvalidError(f"no such message is queued as {message['id']}")
    channel = context.settings["channels"].get(message["channel"], {})
    if "pipe" in channel:
        _write(channel["pipe"], json.dumps(message | {"key": os.environ["AG_STEP"]}) + "\n")
    elif "run" in channel:
        text, variables = message["text"].removesuffix("\n") + "\n", os.environ | {"AG_TO": message["to"]}
        folder = os.path.join(os.path.realpath(context.store.path), channel.get("in", ".."))
        status = subprocess.run(
            ["sh", "-c", channel["run"]], input=text.encode(), env=variables, cwd=folder, check=False
        ).returncode
        if status < 0 or status in _CUT_OFF:
            raise SystemExit(status if status > 0 else 128 - status)
        if status:
            raise Error(f"the channel's command exited {status}.")
    else:
        raise InvalidError(f"no channel {message['channel']!r} is registered in this store")


def _write(path: str, line: str) -> None:
    try:
        # Without O_NONBLOCK it would wait for a reader.
        descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_NONBLOCK)
    except OSError as cause:
        raise Error(f"{path}: {'nobody is reading it' if cause.errno == errno.ENXIO else cause.strerror}") from None
    os.set_blocking(descriptor, True)
    with open(descriptor, "w") as pipe:
        pipe.write(line)


def unaltered(context: Context) -> str | None:
    """The gate: what was approved is what is sent."""
    before, after = context["change"]["from"], context["change"]["to"]
    return (
        "only its status can change" if before is None or any(before[key] != after[key] for key in _CONTENT) else None
    )
