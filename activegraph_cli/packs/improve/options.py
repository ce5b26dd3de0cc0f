"""The command line of `improve run`, which is the only source of the commands that it starts."""

import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from activegraph_cli import Context, InvalidError

Record = dict[str, Any]

_PASSED_ON = ("id", "rule", "alpha", "timeout", "memory")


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
    return Options(
        evaluator=args.eval,
        proposer=args.propose,
        classes=classes,
        shown_kinds=args.show,
        cases=_read_cases(context, args),
        max_trials=context.settings["max_trials"] if args.trials is None else args.trials,
        drop=args.drop,
        for_trial={name: getattr(args, name) for name in ("eval", "cases", "holdout", "gate", *_PASSED_ON)},
    )


def _parse(words: list[str]) -> Namespace:
    parser = ArgumentParser("active-graph improve run", description="Improve the agent, by one trial after another.")
    add = parser.add_argument
    add("--eval", required=True, metavar="CMD", help="as for trial; a failure's line may have a class and a note")
    add("--cases", required=True, metavar="FILE", help="as for trial")
    add("--holdout", required=True, metavar="FILE", help="as for trial; the proposer sees nothing of it")
    add("--id", metavar="FIELD", help="as for trial")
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


def _read_cases(context: Context, args: Namespace) -> dict[str, Record]:
    for name in (args.cases, args.holdout):
        if name == "-" or (Path(name).exists() and not Path(name).is_file()):
            raise InvalidError(f"{name} must be a regular file, since every trial reads it")
    # A trial refuses a held-out set that overlaps too, but by then the proposer would have seen the case.
    found = context.store.command("cases", file=args.cases, holdout=args.holdout, id=args.id)
    return {str(case["id"]): case for case in found}
