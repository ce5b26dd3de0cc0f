"""`active-graph beliefs COMMAND`."""

import json
import re
import sys
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from activegraph_cli import Context, DivergedError, InvalidError

from . import ecology, seeds
from .arguments import Parser
from .belief import FINAL, STATES, Belief, shown
from .drafts import findings
from .inbox import submit
from .judges import has_judge, judged
from .perception import MAX_CHARS
from .ranking import for_prompt, stack
from .workspace import DEFAULT_USER, Record, Workspace

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_PAIRS_IN_A_CALL = 500
_MAX_TEXT_BYTES = 1 << 20


def observe(context: Context) -> Iterator[Record]:
    parser = Parser("observe", "Turn a text's statements into beliefs, and print what came of each.")
    parser.add_argument("text", help="or - for standard input")
    parser.add_argument("--verbatim", action="store_true", help="take all of it as one belief, as --axiom does")
    parser.add_fields()
    args = parser.parse_args(context["args"])
    given = {"text": _text(args.text)} | ({"verbatim": True} if args.verbatim else {})
    results, space = submit(context, [_observation(context, args) | given]), Workspace(context)
    for result in results:
        data = space.get(result["id"]) if "id" in result else None
        yield result | (_described(space, Belief(result["id"], data)) if data else {})


def seed(context: Context) -> Record:
    parser = Parser("seed", "Add each line or row of a file as a belief. The options are for rows that do not say.")
    parser.add_argument("file", help="text, Markdown, CSV, TSV, JSON or JSON lines; or - for standard input")
    parser.add_fields()
    args = parser.parse_args(context["args"])
    defaults = {"source": Path(args.file).name, "verbatim": True} | _observation(context, args)
    results = submit(context, sorted((defaults | row for row in seeds.read(args.file)), key=lambda row: row["at"]))
    outcomes = Counter(result["outcome"] for result in results)
    rivals = sum(len(result.get("contradicts", ())) for result in results)
    return {
        "read": len(results),
        "created": outcomes["created"],
        "merged": outcomes["merged"] + outcomes["revived"],
        "contradictions": rivals,
    }


def show(context: Context) -> Iterator[Record]:
    parser = Parser("list", "Print a user's beliefs, as they are at the run's latest time.")
    parser.add_scope("only those that this session sees")
    parser.add_argument("--status", action="append", choices=STATES, help="may be repeated (default: the first three)")
    parser.add_argument("--all", action="store_true", help="the mutated and the deprecated too")
    parser.add_argument("--tier", type=int, choices=(1, 2, 3))
    parser.add_argument("--full", action="store_true", help="with the origin, the evidence and the links")
    parser.add_argument("--at", metavar="TIME", help="those that held at this time, whatever has become of them")
    args, space, store = parser.parse_args(context["args"]), Workspace(context), context.store
    states = args.status or [state for state in STATES if args.all or args.at or state not in FINAL]
    at = _time(context, args) if args.at else None
    for node in store.graph(context.run, kind="belief"):
        belief = Belief(node["id"], node["data"])
        if belief.data["user"] != args.user or not belief.is_seen_in(args.session):
            continue
        listed = _described(space, belief)
        if (
            listed["status"] in states
            and args.tier in (None, listed.get("tier"))
            and (at is None or belief.holds_at(at))
        ):
            if args.full:
                listed |= {
                    key: belief.data[key] for key in ("tags", "reason", "origin", "evidence") if key in belief.data
                }
                edges = store.graph(context.run, edges=True, id=belief.id)
                listed["links"] = [
                    {key: edge[key] for key in ("src", "kind", "dst")} | edge.get("data", {}) for edge in edges
                ]
            yield listed


def inspect(context: Context) -> Record:
    parser = Parser("inspect", "Sum up a user's beliefs: states, tiers, clusters and the greatest tensions.")
    parser.add_argument("--user", default=DEFAULT_USER, help="whose beliefs (default: %(default)s)")
    parser.add_argument("--limit", type=int, default=5, help="of each list (default: %(default)s)")
    if (args := parser.parse_args(context["args"])).limit < 1:
        parser.error("--limit must be 1 or more")
    return ecology.summary(Workspace(context), args.user, args.limit)


def rank(context: Context) -> str | list[Record] | None:
    parser = Parser("rank", "Print the beliefs that bear on a query, the best first.")
    parser.add_argument("query", nargs="?", default="", help="without one, the strongest beliefs")
    parser.add_scope("only those that this session sees")
    parser.add_argument("--limit", type=int, default=context.settings["stack"], help="(default: %(default)s)")
    parser.add_argument("--format", choices=("text", "json"), default="text", help="(default: text, for a prompt)")
    parser.add_argument("--use", action="store_true", help="count a use of each, which wakes the dormant")
    parser.add_time()
    args, space = parser.parse_args(context["args"]), Workspace(context)
    args.query = args.query[:MAX_CHARS]
    if args.limit < 1:
        parser.error("--limit must be 1 or more")
    if args.at or args.use:
        space.state["clock"] = max(space.now, at := _time(context, args))
    items = stack(space, args.user, args.session, args.query, background=not args.query.strip())[: args.limit]
    if args.use and items:
        submit(context, [{"action": "use", "at": at, "beliefs": [item.belief.id for item in items]}])
    if args.format == "text":
        return for_prompt(space, items) or None
    return [_described(space, belief) | {"score": score, "relevance": relevance} for belief, score, relevance in items]


def tick(context: Context) -> Record:
    parser = Parser("tick", "Move the run's clock on, and store each belief's state and tier.")
    parser.add_time()
    parser.add_argument("--by", metavar="SPAN", help="or else by so much, as 90m, 48h, 30d or 2w")
    args = parser.parse_args(context["args"])
    at = _time(context, args)
    if args.by is not None:
        if args.at or not (span := re.fullmatch(r"(\d{1,9}(?:\.\d+)?)([smhdw])", args.by)):
            parser.error("--by takes a span such as 48h or 30d, and does not go with --at")
        at = Workspace(context).state.get("clock", at) + round(float(span[1]) * _SECONDS[span[2]])
    (result,) = submit(context, [{"action": "tick", "at": at}])
    return {"clock": shown(Workspace(context).now), **result}


def check(context: Context) -> int:
    parser = Parser("check", "Check a drafted answer against the beliefs. It exits 7 if it contradicts one.")
    parser.add_argument("draft", help="or - for standard input")
    parser.add_scope("only against those that this session sees")
    args = parser.parse_args(context["args"])
    found: Record = {"contradicts": [], "reinforces": []}
    for finding in findings(Workspace(context), args.user, args.session, _text(args.draft)):
        found[finding.pop("relation")].append(finding)
    _print({"ok": not found["contradicts"], **found})
    return DivergedError.status if found["contradicts"] else 0


def judge(context: Context) -> None:
    parser = Parser("judge", 'Read {"a":…,"b":…} lines, and print {"relation":…} for each.')
    parser.add_argument("--why", action="store_true", help="add the score, and the rule that decided")
    parser.add_argument("--ask", action="store_true", help="put undecided pairs to the run's judge, many at a time")
    args, pairs = parser.parse_args(context["args"]), _pairs()
    if args.ask and not has_judge(context):
        raise InvalidError(
            "--ask needs a run with a judge", hint="see the settings local_models, judge_tool and judge_model"
        )
    while batch := list(islice(pairs, _PAIRS_IN_A_CALL if args.ask else 1)):
        for verdict in judged(context, batch, args.ask):
            _print(verdict._asdict() if args.why else {"relation": verdict.relation})


def _pairs() -> Iterator[tuple[str, str]]:
    for number, line in enumerate(iter(lambda: sys.stdin.buffer.readline(_MAX_TEXT_BYTES + 1), b""), 1):
        if len(line) > _MAX_TEXT_BYTES:
            raise InvalidError(f"line {number} is over {_MAX_TEXT_BYTES} bytes")
        if line.strip():
            try:
                pair = json.loads(line)
            except (ValueError, RecursionError):
                pair = None
            if not (isinstance(pair, dict) and isinstance(pair.get("a"), str) and isinstance(pair.get("b"), str)):
                raise InvalidError(f'line {number} is not of the form {{"a":TEXT,"b":TEXT}}')
            yield pair["a"][:MAX_CHARS], pair["b"][:MAX_CHARS]


def _print(record: Record) -> None:
    """At once, where a command's result is printed only when it is whole."""
    sys.stdout.buffer.write(
        json.dumps(record, ensure_ascii=False, separators=(",", ":")).encode(errors="replace") + b"\n"
    )
    sys.stdout.buffer.flush()


def _text(given: str) -> str:
    if not (text := seeds.text_of("-", _MAX_TEXT_BYTES) if given == "-" else given).strip():
        raise InvalidError("the text is empty")
    return text


def _time(context: Context, args: Namespace) -> float:
    """After a tick into the future, the present is the run's clock."""
    try:
        return max(context.now(), Workspace(context).now) if args.at is None else seeds.moment(args.at)
    except ValueError as cause:
        raise InvalidError(f"--at: {cause}") from None


def _observation(context: Context, args: Namespace) -> Record:
    given = {key: getattr(args, key) for key in ("user", "session", "source", "tags", "axiom")}
    fields = {"action": "observe", "at": _time(context, args)} | {
        key: value for key, value in given.items() if value not in (None, False)
    }
    try:
        return fields if args.confidence is None else fields | {"confidence": seeds.confidence(args.confidence)}
    except ValueError as cause:
        raise InvalidError(f"--confidence: {cause}") from None


def _described(space: Workspace, belief: Belief) -> Record:
    return belief.described(space.now, space.settings["unused_days"])
