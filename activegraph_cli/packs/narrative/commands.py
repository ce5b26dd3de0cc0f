"""`active-graph narrative COMMAND`. Only these read the clock."""

import sys
from argparse import ArgumentParser, ArgumentTypeError
from datetime import UTC, datetime

from activegraph_cli import Context, Error, InvalidError, NotFoundError, UnauthorizedError

from .escalation import waiting
from .lines import Record, created, updated
from .plans import patches_by_goal
from .state import AXES, State, unread
from .telling import tell
from .ticks import LAST_SECOND, TICK


def reflect(context: Context) -> Record:
    parser = _timed(ArgumentParser("active-graph narrative reflect", description="Add a reflection for a later tick."))
    parser.add_argument("text", help="what the agent made of something, or - for stdin")
    args = parser.parse_args(context["args"])
    args.at = context.now() if args.at is None else args.at
    if not (text := (sys.stdin.read() if args.text == "-" else args.text).strip()):
        raise InvalidError("the reflection is empty")
    return {"id": _write(context, created("reflection", {"text": text, "at": args.at}))["id"], "at": args.at}


def tick(context: Context) -> Record:
    parser = _timed(ArgumentParser("active-graph narrative tick", description="Update the story, drives and goals."))
    parser.add_argument("--force", action="store_true", help="synthesise any unread reflections, due or not")
    args, store, run = parser.parse_args(context["args"]), context.store, context.run
    args.at = context.now() if args.at is None else args.at
    before = State.of(context).story["syntheses"]
    payload = {"at": args.at} | ({"force": True} if args.force else {})
    seq = store.emit(run, TICK, payload, actor="user", caused_by=_newest_reflection(context, args.at))["seq"]
    if "budget" in store.react(run):
        raise UnauthorizedError("the tick is unfinished: the budget is reached", hint="raise it with `budget`, `react`")
    for firing in (completed["payload"] for completed in store.events(run, type="behavior.completed", since=seq)):
        if firing["behavior"].startswith("narrative.") and not firing["ok"]:
            is_synthesis = firing["behavior"] == "narrative.synthesise"
            hint = "the story is as it was, the rest of the tick has run, and the next one asks again"
            raise Error(f"{firing['behavior']} failed: {firing['error']}", hint=hint if is_synthesis else "")
    state = State.of(context)
    held = {patch["patch"]: goal for goal, patch in patches_by_goal(context).items() if patch["status"] == "pending"}
    return {
        "synthesised": state.story["syntheses"] > before,
        "unread": len(unread(context, args.at)),
        "drives": {axis: state.intensity([axis]) for axis in AXES},
        "goals": {goal["id"]: goal["text"] for goal in state.open_goals},
        "primary": state.primary and state.primary["goal"],
        "pending": {patch: rise["goal"] for patch, rise in waiting(context).items()} | held,
    }


def show(context: Context) -> str | None:
    ArgumentParser("active-graph narrative show", description="Print the story.").parse_args(context["args"])
    return tell(State.of(context)) or None


def drive(context: Context) -> Record:
    parser = ArgumentParser("active-graph narrative drive", description="Set a drive's base, from the next tick on.")
    parser.add_argument("axis", choices=AXES)
    parser.add_argument("base", type=float, help="its intensity without any theme, from 0 to 1")
    args = parser.parse_args(context["args"])
    data, known = {"axis": args.axis, "base": args.base}, State.of(context).drives.get(args.axis)
    _write(context, updated(known["id"], base=args.base) if known else created("drive", data))
    return data


def outcome(context: Context) -> Record:
    parser = ArgumentParser("active-graph narrative outcome", description="Report how a try at a goal went.")
    parser.add_argument("goal", help="its id, such as drive_goal#2, or just its number")
    parser.add_argument("result", choices=("done", "failed"))
    args = parser.parse_args(context["args"])
    id = "drive_goal#" + args.goal.removeprefix("drive_goal#")
    if not (goal := next((goal for goal in State.of(context).goals if goal["id"] == id), None)):
        raise NotFoundError(f"there is no {id}", hint="`active-graph graph --kind drive_goal` lists the goals")
    if goal["status"] != "open":
        raise InvalidError(f"{id} is {goal['status']} already")
    patch = {"status": "done"} if args.result == "done" else {"failures": goal["failures"] + 1}
    _write(context, updated(id, **patch))
    return {"id": id, **patch}


def _write(context: Context, line: Record) -> Record:
    return context.store.emit(context.run, line["type"], line["payload"], actor="user")


def _newest_reflection(context: Context, now: float) -> int | None:
    """The seq of the last one that the story rests on, or that this tick may read. It starts the chain of causes."""
    batch = [item["id"] for item in unread(context, now) if item["at"] <= now][: max(context.settings["max_batch"], 1)]
    newest = batch[-1] if batch else State.of(context).story.get("watermark", {}).get("reflection")
    found = context.store.graph(context.run, id=newest) if newest else []
    return found[0]["caused_seq"] if found else None


def _timed(parser: ArgumentParser) -> ArgumentParser:
    about = "seconds since 1970, or ISO 8601, in UTC unless it names a zone; the default is now"
    parser.add_argument("--at", type=_seconds, metavar="TIME", help=about)
    return parser


def _seconds(text: str) -> float:
    try:
        seconds = float(text)
    except ValueError:
        try:
            moment = datetime.fromisoformat(text)
        except ValueError:
            raise ArgumentTypeError(f"{text!r} is neither seconds nor a time such as 2030-01-31T09:00") from None
        seconds = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    if not 0 <= seconds <= LAST_SECOND:
        raise ArgumentTypeError(f"{text} is out of range: a time is in seconds since 1970")
    return int(seconds) if seconds.is_integer() else seconds
