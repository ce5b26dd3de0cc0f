"""Printing the best hits as lines, in log order. Every byte of them counts against the budget."""

from __future__ import annotations

from activegraph_cli.jsontext import byte_length, dumps, parse, quote
from activegraph_cli.recall.passage import leaves
from activegraph_cli.recall.readable import Readable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection

    from activegraph_cli.log.interface import Log
    from activegraph_cli.log.model import Event
    from activegraph_cli.recall.ranking import Hit

BYTES_PER_TOKEN = 4
# Less room than this is not worth an excerpt, unless there would be no answer at all.
_SMALLEST_EXCERPT_BYTES = 400
# After so many hits that do not fit, the budget counts as full.
_MAX_MISFITS = 10


class AnswerWriter:
    """Turns hits into lines of JSON or text, and cuts down a payload that does not fit."""

    def __init__(self, log: Log, terms: Collection[str], as_text: bool, names_runs: bool) -> None:
        self._log = log
        self._terms = terms
        self._line = self._text if as_text else self._json
        self._names_runs = names_runs

    def lines(self, hits: list[Hit], budget_tokens: int) -> list[str]:
        room = budget_tokens * BYTES_PER_TOKEN
        # One large event must leave room for others.
        most_for_one = max(room // 2, _SMALLEST_EXCERPT_BYTES) if len(hits) > 1 else room
        chosen: dict[int, str] = {}
        misfits = 0
        for hit in hits:
            size = min(room, most_for_one)
            if line := self._fitted(hit, size, may_cut=size >= _SMALLEST_EXCERPT_BYTES or not chosen):
                chosen[hit.position] = line
                room -= byte_length(line) + 1
            elif (misfits := misfits + 1) == _MAX_MISFITS:
                break
        return [chosen[position] for position in sorted(chosen)]

    def _fitted(self, hit: Hit, size: int, may_cut: bool) -> str | None:
        event = Readable(self._log, hit.run).of(self._log.events.at(hit.run, hit.seq))
        if byte_length(line := self._line(hit, event, event.payload, False)) < size:
            return line
        if may_cut:
            from activegraph_cli.recall.excerpt import excerpts

            for payload in excerpts(event.payload, self._terms, size):
                if byte_length(line := self._line(hit, event, payload, True)) < size:
                    return line
        return None

    def _json(self, hit: Hit, event: Event, payload: str, is_cut: bool) -> str:
        run = f'"run":{quote(hit.run.id)},' if self._names_runs else ""
        cut = ',"truncated":true' if is_cut else ""
        return f'{{{run}"seq":{hit.seq},"score":{hit.score:.4g},"type":{quote(event.type)},"payload":{payload}{cut}}}'

    def _text(self, hit: Hit, event: Event, payload: str, is_cut: bool) -> str:
        fields = [
            f"{key}: {value if isinstance(value, str) else dumps(value)}" for key, value in leaves(parse(payload))
        ]
        place = f"{hit.run.id} {hit.seq}" if self._names_runs else hit.seq
        line = " ".join(f"[{place}] {event.type} {' | '.join(fields)}{' (truncated)' * is_cut}".split())
        return line if line.isprintable() else "".join(map(_harmless, line))


def _harmless(character: str) -> str:
    """Replace a control character, which could drive a terminal, or half a surrogate pair, which cannot be printed."""
    return (
        "\ufffd" if character < " " or "\x7f" <= character <= "\x9f" or "\ud800" <= character <= "\udfff" else character
    )
