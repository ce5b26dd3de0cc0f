"""The commands that score an agent on cases, and try changes to it."""

from __future__ import annotations

from activegraph_cli.commands.declare import EVERY_DOOR, Param, choice, command, number, run_option
from activegraph_cli.errors import InvalidError
from activegraph_cli.jsontext import dumps
from activegraph_cli.log import validate
from activegraph_cli.settings import MIB, seconds
from activegraph_cli.write.scope import Scope

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from activegraph_cli.commands.declare import Result
    from activegraph_cli.session import Session


def _gate(text: str) -> tuple[str, str]:
    name, _, command = text.partition("=")
    if not (command.strip() and name and name.isprintable() and " " not in name):
        raise ValueError("NAME=CMD")
    return name, command


def _part(text: str) -> str:
    if not all(text.split(".")):
        raise ValueError("KIND or KIND.FIELD")
    return text


def _level(text: str) -> float:
    if not (text.isascii() and text.replace(".", "", 1).isdigit() and 0 < float(text) < 1):
        raise ValueError("a number between 0 and 1")
    return float(text)


_EVAL = Param("--eval CMD", 'A shell command. It reads cases, and prints {"id":ID,"score":N} for each.', required=True)
_CASES = Param("--cases FILE", "JSON objects or CSV, which may be gzipped.", kind="path", required=True)
_ID = Param(
    "--id FIELD",
    "The field that holds a case's id. By default it is found, or ids are made.",
    name="id_field",
    field="id",
)


@command(
    "trial",
    run_option(),
    Param("--change FILE", "The change, as batch lines.", kind="path"),
    Param("--pack DIR", "Another version of a pack, as the change or beside it.", kind="path"),
    Param("--set KEY=VALUE", "A setting of that pack. The run's own are kept.", name="settings", repeats=True),
    _EVAL,
    _CASES,
    Param("--holdout FILE", "The same, with other cases.", kind="path", required=True),
    _ID,
    Param("--gate NAME=CMD", "A shell command that reads the change, and must exit 0.", _gate, repeats=True),
    Param("--allow KIND[.FIELD]", "All that the change may touch.", _part, repeats=True),
    choice(
        "--rule",
        "significant|non-regression",
        "What the held-out cases must show: a gain, by default, or no loss.",
        default="significant",
    ),
    Param("--alpha P", "The significance level. The default is 0.05.", _level, kind="number", default=0.05),
    number("--seed N", "For the permutation test. The default is 0.", default=0),
    number("--probes N", "How many of the cases the sandbox tries. The default is 3.", 1, default=3),
    Param(
        "--timeout S",
        "The sandbox's limit on time. The default is 30; 0 is none.",
        seconds,
        kind="number",
        default=30.0,
    ),
    number(
        "--memory MB", "Its limit on each process's data. The default is 1024; 0 is none.", 0, 1 << 30, default=1024
    ),
    number("--max-output BYTES", "Its limit on output. The default is 1048576.", 1, default=MIB),
    Param("--label TEXT", "A few words on the change, for the record.", default=""),
    Param("--actor ACTOR", "The change's author. The default is that of its lines.", validate.actor),
    Param("--again", "Try it even if it was rejected on this baseline."),
    example="""trial --run $R --eval 'sed "s/}/,\\"score\\":1}/"' \\
    --change <(echo '{"type":"object.updated","payload":{"id":"task#1","patch":{"n":1}}}') \\
    --cases <(echo '{"id":1}') --holdout <(echo '{"id":2}')""",
    doors=("cli", "python"),
)
def trial(session: Session, run: str, change: str | None, pack: str | None, again: bool, **given: Any) -> Result:
    """Try a change on forks, and promote it only on evidence.

    It must pass four gates: static, sandbox, in-sample and held-out. The eval command runs with AG_RUN set to a fork of
    the baseline or of the candidate. The verdict is promoted, rejected or held, and each exits 0. The same command
    resumes a trial that was cut short.
    """
    from activegraph_cli.log.draft import check_size
    from activegraph_cli.trials.cases import Cases
    from activegraph_cli.trials.change import TrialChange
    from activegraph_cli.trials.evaluation import Limits
    from activegraph_cli.trials.trial import TrialTerms, run_trial

    Scope(session).require_no_body("run a trial")
    check_size(given["label"], "--label", 4096)
    gates = dict(given["gate"])
    for is_wrong, message in (
        (not (change or pack), "give --change or --pack"),
        (given["settings"] and not pack, "--set needs --pack"),
        (given["allow"] and not change, "--allow needs --change"),
        (not given["eval"].strip(), "--eval is empty"),
        (len(gates) < len(given["gate"]), "two gates have one name"),
    ):
        if is_wrong:
            raise InvalidError(message)
    found = session.log.runs.get(run)
    terms = TrialTerms(
        change=TrialChange(session, change, pack, given["settings"], given["actor"]),
        command=given["eval"],
        cases=Cases(session, given["cases"], given["id_field"]),
        holdout=Cases(session, given["holdout"], given["id_field"]),
        gates=gates,
        allowed=sorted(set(given["allow"])),
        limits=Limits(given["timeout"], given["memory"], given["max_output"]),
        **{name: given[name] for name in ("rule", "alpha", "seed", "probes")},
    )
    terms.change.require_allowed(found)
    return run_trial(session, found, terms, given["label"], again)


@command("trials", run_option(), example="trials --run $R", reads_store=True, doors=EVERY_DOOR, lists="trials")
def trials(session: Session, run: str) -> Result:
    """List a run's trials, oldest first, with their changes, verdicts and figures."""
    from activegraph_cli.trials.record import records_of

    return (dumps(record.described()) for record in records_of(session.log.events, Scope(session).visible_run(run)))


@command(
    "cases",
    Param("FILE", _CASES.help, kind="path", required=True),
    Param("--holdout FILE", "Refuse this set if a trial would. None of it is printed.", kind="path"),
    _ID,
    example="cases <(printf 'word,plural\\nfox,foxes\\n')",
    doors=("cli", "python"),
    lists="cases",
)
def cases(session: Session, file: str, holdout: str | None, id_field: str | None) -> Result:
    """Print a file's cases as an eval command gets them: one JSON object a line, each with an id."""
    from activegraph_cli.trials.cases import Cases

    found = Cases(session, file, id_field)
    if holdout:
        found.require_apart(session, Cases(session, holdout, id_field))
    return list(found.lines.values())


@command(
    "score",
    run_option(),
    _EVAL,
    _CASES,
    _ID,
    example="""score --run $R --eval 'sed "s/}/,\\"score\\":1}/"' --cases <(echo '{"id":1}')""",
    doors=("cli", "python"),
    lists="results",
)
def score(session: Session, run: str, id_field: str | None, **given: str) -> Result:
    """Score a run as it is, and print the eval command's line for each case.

    The command runs on a fork, as in a trial. What it spends there counts against the run's budget.
    """
    from activegraph_cli.trials import scoring
    from activegraph_cli.trials.cases import Cases

    Scope(session).require_no_body("score a run")
    if not given["eval"].strip():
        raise InvalidError("--eval is empty")
    return scoring.score(session, session.log.runs.get(run), given["eval"], Cases(session, given["cases"], id_field))
