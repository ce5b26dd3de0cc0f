"""One difference between a recording and its replay, and how it is worded."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from activegraph_cli.errors import quoted, shortened
from activegraph_cli.jsontext import Raw, dumps
from activegraph_cli.jsontext.compare import MISSING
from activegraph_cli.log.model import REQUESTS
from activegraph_cli.loops import TOOL_RESULTS
from activegraph_cli.steps.align import Difference, mask_options

if TYPE_CHECKING:
    from activegraph_cli.check.effective_run import Step

_SHOWN_CHARS = 120


@dataclass
class Divergence:
    """One difference, in plain values, so that the check of a child can hand it to its parent's.

    `kind` is changed, missing, extra, moved or failed. `seq` is the recording's: for an extra event, its place.
    `expected` and `actual` are JSON, or None for nothing. `words` are those that changed, and `masks` would settle it.
    One that `is_in_tool_result` lies in what an agent's own tool returned.
    `child` is the name of the child run that it is in, if any, and `line` its line in the file.
    """

    seq: int
    kind: str
    type: str
    label: str = ""
    behavior: str | None = None
    fire_key: str | None = None
    path: str = "$"
    expected: str | None = None
    actual: str | None = None
    words: str = ""
    masks: list[str] = field(default_factory=list)
    is_in_tool_result: bool = False
    error: str | None = None
    child: str = ""
    line: int = 1

    @classmethod
    def at(
        cls, seq: int, kind: str, step: Step, path: str = "$", expected: object = MISSING, actual: object = MISSING
    ) -> Divergence:
        event, firing = step
        found = cls(seq, kind, event.type, event.tool or event.model or "")
        found.behavior, found.fire_key = (firing.behavior, firing.key) if firing else (None, None)
        found.show(Difference(path, expected, actual, []))
        return found

    def show(self, change: Difference) -> None:
        """Say where two parsed values differ, and how."""
        self.path, self.masks = change.place, change.masks
        self.expected, self.actual = (None if value is MISSING else _json(value) for value in (change.was, change.now))
        if self.kind == "changed" and self.expected and self.actual:
            self.words = change.words

    def described(self) -> dict[str, object]:
        optional = {"error": self.error, "words": self.words, "masks": self.masks, "child": self.child}
        return {
            "seq": self.seq,
            "kind": self.kind,
            "type": self.type,
            "behavior": self.behavior,
            "fire_key": self.fire_key,
            "path": self.path,
            "expected": Raw(self.expected or "null"),
            "actual": Raw(self.actual or "null"),
            **{name: value for name, value in optional.items() if value},
            "line": self.line,
        }

    def __str__(self) -> str:
        place = f"seq {self.seq}: {self.kind}"
        if self.child:
            place = f"child {quoted(self.child)}: {place}"
        if self.kind == "failed":
            return f"{place} script: {self.error or f'it exited {self.actual}, after all that is recorded'}"
        told = f"{place} {self._subject()}: {self._difference()}"
        if self.error:
            told += f"; {'the body failed' if self.behavior else 'it was refused'}: {self.error}"
        if self.masks:
            told += f"; `{mask_options(self.masks)}` would settle it"
        if self.is_in_tool_result:
            told += f"; that is a tool's result, and `--ignore {TOOL_RESULTS}` takes those as recorded"
        return told

    def _subject(self) -> str:
        what = "firing" if self.type == "behavior.started" else self.type
        what = f"call ({self.type}) {quoted(self.label)}" if self.type in REQUESTS else what
        return what + (f" of behaviour {self.behavior}" if self.behavior else "")

    def _difference(self) -> str:
        expected, actual = (shortened(text or "nothing", _SHOWN_CHARS) for text in (self.expected, self.actual))
        if self.kind == "moved":
            return f"{expected} now comes after {actual}; if their order does not matter, give --any-order"
        if self.words and (expected, actual) != (self.expected, self.actual):
            return f"at {self.path}, {self.words}"
        return f"at {self.path}, expected {expected}, actual {actual}" + (f": {self.words}" if self.words else "")


def _json(value: object) -> str:
    text = dumps(value).encode(errors="backslashreplace").decode()
    return text.replace("\\u0000masked\\u0000", "<masked>").replace("\\u0000folder\\u0000", "<folder>")
