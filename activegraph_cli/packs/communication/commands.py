"""`active-graph communication COMMAND`. Only these read the clock, and only these send."""

import json
import os
import re
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from hashlib import sha256

from activegraph_cli import Context, Error, HeldError, InvalidError, NotFoundError

from .outbox import queued, send_queued
from .steps import Record
from .times import duration, time

_MAX_INPUT_BYTES = 1 << 20
_TIME_HELP = "seconds since 1970, or ISO 8601, in UTC unless it names a zone"


def channel(context: Context) -> list[Record]:
    parser = _parser("channel", "Register a channel, or list them.")
    parser.add_argument("name", nargs="?")
    way = parser.add_mutually_exclusive_group()
    way.add_argument(
        "command", nargs="?", help="a shell command, which gets the text on stdin and the address in $AG_TO"
    )
    way.add_argument(
        "--pipe", metavar="PATH", help="a named pipe or a file, which gets a line of JSON for each message"
    )
    way.add_argument("--remove", action="store_true")
    args, channels = parser.parse_args(context["args"]), dict(context.settings["channels"])
    folder = os.path.relpath(os.getcwd(), os.path.realpath(context.store.path))
    if args.name is not None:
        if args.remove:
            del channels[_registered(context, args.name)]
        elif not (re.fullmatch(r"[\w.-]{1,80}", args.name) and (args.pipe or args.command)):
            raise InvalidError("give a name of letters, digits and . _ -, and then a command or --pipe")
        else:
            channels[args.name] = (
                {"pipe": os.path.abspath(args.pipe)} if args.pipe else {"run": args.command, "in": folder}
            )
        settings = [f"{key}={json.dumps(value)}" for key, value in (context.settings | {"channels": channels}).items()]
        context.store.command("pack-load", run=context.run, pack=context.folder, settings=settings)
    return [{"channel": name, **way} for name, way in channels.items()]


def receive(context: Context) -> None:
    parser = _parser(
        "receive", "Put a message into the inbox, or each line of JSON on stdin with its from, text and id."
    )
    parser.add_argument("channel")
    parser.add_argument("text", nargs="?", help="with --from: the message; the default is stdin")
    parser.add_argument("--from", dest="sender", metavar="ADDRESS")
    parser.add_argument("--id", help="the channel's id of the message; one that comes again is skipped")
    parser.add_argument("--at", type=time, metavar="TIME", help=f"{_TIME_HELP}; the default is now")
    args = parser.parse_intermixed_args(context["args"])
    name, faults = _registered(context, args.channel), list[Error]()
    if args.sender is None and (args.text or args.id):
        raise InvalidError("--from is missing")
    for n, line in enumerate(_lines() if args.sender is None else [b""], 1):
        try:
            if args.sender is not None:
                given = {"from": args.sender, "text": args.text or _stdin(), "id": args.id}
            elif not (given := _message_in(line)):
                continue
            data = {"channel": name, "from": given["from"], "text": given["text"], "at": _time(context, args)}
            received = _add(context, "incoming", data, given.get("id"))
        except InvalidError as error:  # the pipe may live long, and the next line may be good
            faults.append(error if args.sender is not None else error.at(f"line {n}"))
            continue
        faults += _react_and_send(context, {"id": received})
    _raise_first(faults)


def send(context: Context) -> None:
    args = _addressed("send", "Put a message into the outbox, and send it.").parse_args(context["args"])
    try:
        added = _add(context, "outgoing", _message_of(context, args) | {"status": "queued"}, args.id)
    except HeldError as held:
        held.hint = "`active-graph approve` it, and the next `communication tick` sends it"
        raise
    _raise_first(_react_and_send(context, {"id": added}))


def remind(context: Context) -> Record:
    parser = _addressed("remind", "Have a later tick send a message.")
    when = parser.add_mutually_exclusive_group(required=True)
    when.add_argument("--at", type=time, metavar="TIME", help=_TIME_HELP)
    when.add_argument("--in", dest="delay", type=duration, metavar="DURATION", help="such as 90m or 2d")
    args = parser.parse_args(context["args"])
    data = _message_of(context, args) | {"at": _time(context, args) + (args.delay or 0), "status": "waiting"}
    return {"id": _add(context, "reminder", data, args.id), "at": data["at"]}


def tick(context: Context) -> None:
    parser = _parser("tick", "Fire the reminders that are due, react, and send what is in the outbox.")
    parser.add_argument("--at", type=time, metavar="TIME", help=f"{_TIME_HELP}; the default is now")
    now, store, run = _time(context, parser.parse_args(context["args"])), context.store, context.run
    found = store.query(run, "(r:reminder)", where=f"r.data ->> 'status' = 'waiting' AND r.data ->> 'at' <= {now}")
    if due := [match["bind"]["r"]["id"] for match in found]:
        patches = ({"id": reminder, "patch": {"status": "due"}} for reminder in due)
        store.emit_batch(run, ({"type": "object.updated", "actor": "communication", "payload": p} for p in patches))
    _raise_first(_react_and_send(context, {"due": due}, is_tick=True))


def inbox(context: Context) -> list[Record]:
    return _listed(context, "inbox", "incoming")


def outbox(context: Context) -> list[Record]:
    return _listed(context, "outbox", "outgoing")


def _parser(command: str, description: str) -> ArgumentParser:
    return ArgumentParser(f"active-graph communication {command}", description=description)


def _addressed(command: str, description: str) -> ArgumentParser:
    parser = _parser(command, description)
    parser.add_argument("channel")
    parser.add_argument("to", help="the address")
    parser.add_argument("text", help="the message, or - for stdin")
    parser.add_argument("--id", help="a name of your own for it; the same command then adds it only once")
    return parser


def _message_of(context: Context, args: Namespace) -> Record:
    return {
        "channel": _registered(context, args.channel),
        "to": args.to,
        "text": _stdin() if args.text == "-" else args.text,
    }


def _registered(context: Context, name: str) -> str:
    if name not in context.settings["channels"]:
        hint = f"`active-graph communication channel {name} COMMAND` registers it"
        raise NotFoundError(f"no channel {name!r} is registered in this store", hint=hint)
    return name


def _time(context: Context, args: Namespace) -> int:
    return context.now() if args.at is None else int(args.at)


def _stdin() -> str:
    if len(data := sys.stdin.buffer.read(_MAX_INPUT_BYTES + 1)) > _MAX_INPUT_BYTES:
        raise InvalidError(f"the message is over {_MAX_INPUT_BYTES} bytes")
    return data.decode("utf-8-sig", errors="replace").strip()


def _lines() -> Iterator[bytes]:
    for line in iter(lambda: sys.stdin.buffer.readline(_MAX_INPUT_BYTES), b""):
        if len(line) == _MAX_INPUT_BYTES:
            raise InvalidError(f"a line is over {_MAX_INPUT_BYTES} bytes")
        yield line


def _message_in(line: bytes) -> Record:
    try:
        given = json.loads(line) if line.strip() else {}
        return given and {"from": str(given["from"] or ""), "text": given["text"], "id": given.get("id")}
    except (ValueError, LookupError, TypeError, RecursionError):
        raise InvalidError(
            'it must be JSON such as {"from":"ADDRESS","text":"…"}', hint="for plain text, give --from"
        ) from None


def _add(context: Context, kind: str, data: Record, given_id: object) -> str:
    # Senders may number their messages each for themselves.
    whose = [kind, data["channel"], data.get("from") or data.get("to"), str(given_id)]
    idem = None if given_id is None else sha256(json.dumps(whose).encode()).hexdigest()[:32]
    return str(
        context.store.emit(context.run, "object.created", {"kind": kind, "data": data}, actor="user", idem=idem)["id"]
    )


def _react_and_send(context: Context, result: Record, is_tick: bool = False) -> list[Error]:
    """Print the result with what was sent, and return what went wrong. Only a tick takes up what has failed before."""
    store, run = context.store, context.run
    earlier = set() if is_tick else {node["id"] for node in queued(context)} - {result["id"]}
    reacted = store.react(run, retry_failed=is_tick)
    sent, faults = send_queued(context, earlier)
    if reacted["failed"] or "budget" in reacted:
        hint = "`active-graph show` says why, and the next `communication tick` tries again"
        faults.append(
            Error("a behaviour has failed" if reacted["failed"] else "the run has reached its budget", hint=hint)
        )
    pending = [patch["patch"] for patch in store.command("pending", run=run)]
    print(json.dumps(result | {"sent": sent, "pending": pending}, separators=(",", ":")), flush=True)
    return faults


def _raise_first(faults: list[Error]) -> None:
    if faults:
        faults.sort(key=lambda fault: not isinstance(fault, HeldError))  # only a person can settle that
        faults[0].message += f"; and {len(faults) - 1} more went wrong" * (len(faults) > 1)
        raise faults[0]


def _listed(context: Context, command: str, kind: str) -> list[Record]:
    _parser(command, f"List the {kind} messages, oldest first.").parse_args(context["args"])
    return [{"id": node["id"], **node["data"]} for node in context.store.graph(context.run, kind=kind)]
