"""Drawings of a run's summary, of one call, and of two runs' calls compared."""

from __future__ import annotations

import re
import shlex
from signal import Signals
from typing import TYPE_CHECKING, Any

from rich.padding import Padding
from rich.text import Text

from activegraph_cli.doors.cli.streams import printable
from activegraph_cli.doors.cli.terminal.cells import (
    MAX_CELL_CHARS,
    STATE_STYLES,
    ago,
    cell,
    dollars,
    lasting,
    moment,
    records,
)
from activegraph_cli.doors.cli.terminal.patches import patch_lines
from activegraph_cli.inspection.calls import glimpse_of
from activegraph_cli.inspection.listing import sections_of
from activegraph_cli.llm.call_text import as_seen

if TYPE_CHECKING:
    from collections.abc import Iterator

    from rich.console import RenderableType

_ATTEMPTS_SHOWN = 5
_LINES_SHOWN = 15
_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan", " ": ""}
_HEADING_STYLES = {
    "files": "cyan",
    "system": "dim",
    "user": "blue",
    "assistant": "magenta",
    "tool": "yellow",
    "answer": "green",
}
_SIGNS = {"removed": ("-", "red"), "added": ("+", "green"), "changed": ("~", "yellow")}


def _lines(text: str) -> Text:
    return Text("\n".join(printable(line.expandtabs(4)) for line in as_seen(text).strip("\n").split("\n")))


def _indented(text: Text, columns: int = 2) -> Padding:
    return Padding(text, (0, 0, 0, columns), expand=False)


def _command(line: str) -> Text:
    """It is left to the terminal to wrap, so that it can be pasted."""
    return Text("\n".join(map(printable, f"  {line}".split("\n"))), "cyan", no_wrap=True)


def _counted(count: object, noun: str) -> str:
    return f"{int(str(count)):,} {noun}{'' if str(count) == '1' else 's'}"


def _spent(totals: dict[str, Any]) -> str:
    facts = [_counted(totals["calls"], "call")]
    facts += [f"{totals[name]} {name}" for name in ("failed", "unanswered") if int(totals[name])]
    facts += [lasting(totals["dur_ms"]), *[_counted(totals["tokens"], "token")] * bool(int(totals["tokens"]))]
    unpriced = f" (leaves out {_counted(totals['unpriced'], 'call')} with no price)" if int(totals["unpriced"]) else ""
    return f"{', '.join(facts)}, {dollars(totals['cost_usd'])}{unpriced}"


def summary(run: dict[str, Any]) -> Iterator[RenderableType]:
    labels = [*(tag for tag in run["tags"] if type(tag) is str), glimpse_of(run["goal"], MAX_CELL_CHARS)]
    labels += [f"fork of {run['parent']} at {run['fork_seq']}"] if run["parent"] else []
    state = cell(run["state"], f"bold {STATE_STYLES.get(run['state'], '')}")
    yield Text("  ").join([cell(run["run"], "bold"), state, *map(cell, filter(None, labels))])
    yield Text(f"Started {moment(run['started_ms'], '%Y-%m-%d %H:%M')}, last active {ago(run['last_activity_ms'])}.")
    yield Text(_spent(run))
    if run["reason"]:
        yield Text.assemble(("\nWhy it ended: ", "bold red"), _lines(run["reason"]))
    attempts, settled = records(run["attempts"]), dict(run["settled"] or ())
    yield from _attempts(attempts, run["state"], is_outdated=bool(settled) and not run["pending"])
    failed, last, firing = (dict(run[name] or ()) for name in ("failed_call", "last_call", "failed_firing"))
    if failed:
        yield from _failure(failed, run["run"])
    if run["state"] == "stopped" and last and (not failed or int(last["seq"]) > int(failed["seq"])):
        yield Text.assemble(("\nLast call: ", "bold"), cell(last["name"]), f" (seq {last['seq']}), {last['outcome']}")
    if settled:
        verdict = "approved" if settled["status"] == "applied" else "rejected"
        told = f"{settled['patch']} was {verdict}" + f" by {settled['by']}" * bool(settled["by"])
        yield Text.assemble("\n", cell(told, "bold"), cell(settled["reason"] and f": {settled['reason']}"))
    elif run["state"] == "stopped" and attempts and _failed_by_itself(attempts[-1], failed) and not firing:
        yield Text(f"\n{_own_failure(attempts[-1])}")
    if firing:
        yield Text.assemble(("\nFailed firing: ", "bold red"), cell(firing["behavior"]), f" (seq {firing['seq']})")
        yield _indented(_lines(str(firing["error"])))
    for call in records(run["running"]):
        yield Text.assemble(
            ("\nRunning: ", "bold green"), cell(call["name"]), f" (seq {call['seq']}), started {ago(call['ts_ms'])}"
        )
        yield _indented(cell(call["glimpse"]))
    for child in records(run["unfinished_children"]):
        yield Text.assemble(("\nInner run: ", "bold"), f"{child['run']}, {child['state']}")
    for patch in records(run["pending"]):
        yield Text("\nWaits for approval:", "bold yellow")
        yield from map(_indented, patch_lines(patch))
        yield _command(patch["approve"])
    if run["resume"]:
        yield Text("\nTo resume it:", "bold")
        yield _command(run["resume"])


def _failed_by_itself(attempt: dict[str, Any], failed_call: dict[str, Any]) -> bool:
    return bool(attempt["ended_ms"]) and "error" not in attempt and failed_call.get("went_on", True)


def _own_failure(attempt: dict[str, Any]) -> str:
    if name := next((found.name for found in Signals if str(128 + found) == str(attempt["exit"])), None):
        return f"The script exited {attempt['exit']}, as it does when {name} ends it."
    return "The script failed outside any call. Its own stderr is not kept: resume it to see that."


def _attempts(attempts: list[dict[str, Any]], state: str, is_outdated: bool) -> Iterator[RenderableType]:
    """`is_outdated` says that the patch at which the last one stopped has been settled since."""
    if attempts:
        yield Text("\nAttempts:", "bold")
    shown = None
    for n, attempt in list(enumerate(attempts, 1))[-_ATTEMPTS_SHOWN:]:
        if attempt["ended_ms"]:
            ending = f"exit {attempt['exit']} after {lasting(int(attempt['ended_ms']) - int(attempt['started_ms']))}"
        else:
            ending = "still running" if n == len(attempts) and state == "running" else "killed"
        yield Text(f"  {n}  {moment(attempt['started_ms'], '%Y-%m-%d %H:%M:%S')}  {ending}")
        if shown != (shown := f"{shlex.join(attempt['argv'])}  in {attempt['folder']}"):
            yield _indented(cell(shown, "dim"), 5)
        said = (
            attempt[name] for name in ("error", "hint") if name in attempt and n == len(attempts) and not is_outdated
        )
        yield from (_indented(_lines(text), 5) for text in said)


def _failure(call: dict[str, Any], run_id: str) -> Iterator[RenderableType]:
    heading = (
        "Went on after a failure" if call["went_on"] else "Failed" if call["outcome"] == "failed" else "Unanswered"
    )
    yield Text.assemble(
        (f"\n{heading}: ", "bold red"), cell(call["name"]), f" (seq {call['seq']}): ", _lines(call["reason"])
    )
    for name, text in (("output", call["answer"]), ("stderr", call["stderr"])):
        if lines := as_seen(text).strip().splitlines()[-_LINES_SHOWN:]:
            yield Text(f"  The end of its {name}:", "dim")
            yield _indented(_lines("\n".join(lines)), 4)
    yield _command(f"active-graph calls --run {run_id} {call['seq']}")


def call(call: dict[str, Any]) -> Iterator[RenderableType]:
    facts = [moment(call["ts_ms"], "%Y-%m-%d %H:%M:%S"), lasting(call["dur_ms"]), dollars(call["cost_usd"])]
    facts += [call["tokens"] and _counted(call["tokens"], "token"), "answered by a person" * ("settled" in call)]
    outcome = cell(call["outcome"], STATE_STYLES.get(call["outcome"], ""))
    yield Text.assemble(
        cell(call["name"], "bold"), f" (seq {call['seq']}) ", outcome, "  ", (", ".join(filter(None, facts)), "dim")
    )
    for heading, text in sections_of(call):
        yield Text.assemble("\n", cell(heading, f"bold {_HEADING_STYLES.get(heading, 'red' * (heading != 'input'))}"))
        yield _indented(_diff(text) if heading == "files" else _lines(text))


def _diff(text: str) -> Text:
    lines = _lines(text).plain.split("\n")
    return Text("\n").join(Text(line, _DIFF_STYLES.get(line[:1], "bold")) for line in lines)


def comparison(result: dict[str, Any]) -> Iterator[RenderableType]:
    yield Text.assemble(("--- ", "red"), result["a"], ("\n+++ ", "green"), result["b"])
    rows, order = records(result["calls"]), " They came in another order." * result["reordered"]
    if not rows:
        yield Text(f"All calls are the same.{order}")
    else:
        same = "1 call is" if result["same"] == "1" else f"{result['same']} calls are"
        yield Text.assemble(f"{same} the same. The runs part at ", cell(rows[0]["name"], "bold"), f".{order}\n")
    for row in rows:
        sign, colour = _SIGNS[row["change"]]
        seqs = " → ".join(dict.fromkeys(filter(None, (row["a"], row["b"]))))
        yield Text.assemble((f"{sign} ", colour), cell(row["name"], f"bold {colour}"), (f" (seq {seqs})", "dim"))
        if not row.get("request"):
            yield _indented(cell(row["glimpse"], "dim"), 4)
        yield from (_indented(_marked(f"{name}: {row[name]}"), 4) for name in ("request", "answer") if row.get(name))
    if int(result["unlisted"]):
        yield cell(f"and {result['unlisted']} more", "dim")
    yield ""
    for side, totals in result["totals"]:
        yield Text.assemble(("--- ", "red") if side == "a" else ("+++ ", "green"), _spent(dict(totals)))


def _marked(words: str) -> Text:
    text = Text(printable(words))
    for found in re.finditer(r"\[-.*?-\]|\{\+.*?\+\}", text.plain):
        text.stylize("red" if found[0][0] == "[" else "green", *found.span())
    return text
