"""The command line of `improve run`, which is the only source of the commands that it starts."""

import json
import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from activegraph_cli import Context, InvalidError

Record = dict[str, Any]

_SPACE = re.compile(r"\s*")
_PASSED_ON = ("rule", "alpha", "timeout", "memory")


@dataclass(frozen=True)
class Options:
    """`classes` has each one's parts, `cases` are by id, and `for_trial` are the options that every trial gets."""

    evaluator: str
    proposer: str | None
    classes: dict[str, list[str]]
    shown_kinds: list[str]
    cases: dict[str, Record]
    max_trials: int
    drop: bool
    for_trial: Record


def options_of(context: Context) -> Options:
    args = _parse(context["args"])
    if len(classes := dict(args.classes)) < len(args.classes):
        raise InvalidError("two classes have one name")
    for name, least in (("max_trials", 0), ("retire_after", 1), ("examples", 0)):
        if context.settings[name] < least:
            raise InvalidError(f"the setting {name} must be at least {least}")
    if args.trials is not None and args.trials < 0:
        raise InvalidError("--trials must be at least 0")
    if not args.eval.strip() or not (args.propose is None or args.propose.strip()):
        raise InvalidError("a command is empty")
    cases = _read_cases(args.cases)
    # A trial refuses this too, but by then the proposer would have seen the case.
    if shared := sorted(cases.keys() & _read_cases(args.holdout).keys()):
        raise InvalidError(f"the held-out set must share no id with the cases, and both have {shared[0]!r}")
    return Options(
        evaluator=args.eval,
        proposer=args.propose,
        classes=classes,
        shown_kinds=args.show,
        cases=cases,
        max_trials=context.settings["max_trials"] if args.trials is None else args.trials,
        drop=args.drop,
        for_trial={name: getattr(args, name) for name in ("eval", "cases", "holdout", "gate", *_PASSED_ON)},
    )


def id_of(value: object) -> str | None:
    """1 and "1" are one id, as in a trial."""
    found = value.get("id") if isinstance(value, dict) else None
    return str(found) if type(found) in (str, int, float) and found != "" else None


def _parse(words: list[str]) -> Namespace:
    parser = ArgumentParser("active-graph improve run", description="Improve the agent, by one trial after another.")
    add = parser.add_argument
    add("--eval", required=True, metavar="CMD", help="as for trial; a failure's line may have a class and a note")
    add("--cases", required=True, metavar="FILE", help="as for trial")
    add("--holdout", required=True, metavar="FILE", help="as for trial; the proposer sees nothing of it")
    add(
        "--class",
        dest="classes",
        required=True,
        action="append",
        type=_class,
        metavar="NAME=PART,...",
        help="a class of failure, and each KIND or KIND.FIELD that it may change",
    )
    add("--propose", metavar="CMD", help="reads a request and prints a proposal; the default is to ask the model")
    add("--show", action="append", default=[], metavar="KIND", help="more objects for the proposer to see and cite")
    add("--trials", type=int, metavar="N", help="the most rounds in the whole run, in place of the setting max_trials")
    add("--drop", action="store_true", help="give up the unfinished round, as a rejection")
    add("--gate", action="append", default=[], metavar="NAME=CMD", help="as for trial")
    add("--rule", choices=("significant", "non-regression"), help="as for trial")
    add("--alpha", type=float, metavar="P", help="as for trial")
    add("--timeout", type=float, metavar="S", help="as for trial")
    add("--memory", type=int, metavar="MB", help="as for trial")
    return parser.parse_args(words)


def _class(text: str) -> tuple[str, list[str]]:
    name, _, listed = text.partition("=")
    parts = [part.strip() for part in listed.split(",")]
    if not (re.fullmatch(r"[\w.-]{1,80}", name) and all(all(part.split(".")) for part in parts)):
        raise ArgumentTypeError(f"{text!r} is not NAME=KIND[.FIELD],...")
    return name, parts


def _read_cases(name: str) -> dict[str, Record]:
    if Path(name).exists() and not Path(name).is_file():
        raise InvalidError(f"{name} must be a regular file, since every trial reads it")
    cases: dict[str, Record] = {}
    try:
        data = Path(name).read_bytes()
        text, decode = data.decode(json.detect_encoding(data)).strip(), json.JSONDecoder().raw_decode
        at = 0
        while at < len(text):
            case, end = decode(text, at)
            if (case_id := id_of(case)) is None or case_id in cases:
                raise InvalidError(f"{name}: case {len(cases) + 1} must be a JSON object with an id of its own")
            cases[case_id] = case
            at = gap.end() if (gap := _SPACE.match(text, end)) else end
    except OSError as cause:
        raise InvalidError(f"cannot read {name}: {cause.strerror}") from None
    except ValueError as cause:
        raise InvalidError(f"{name} is not lines of JSON: {cause}") from None
    if not cases:
        raise InvalidError(f"{name} has no cases")
    return cases
