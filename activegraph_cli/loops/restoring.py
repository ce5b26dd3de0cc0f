"""Making what is recorded of a conversation fit to be sent again: with its ids, its secrets and today's folder."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from itertools import islice
from typing import TYPE_CHECKING, Any

from activegraph_cli.confinement.places import is_within
from activegraph_cli.jsontext import dumps, parse
from activegraph_cli.jsontext.masks import folder_pattern
from activegraph_cli.llm.essentials import Essentials
from activegraph_cli.loops.lines import Stretch, last_stretch, lines_to
from activegraph_cli.redaction.markers import Restorer
from activegraph_cli.redaction.shapes import shapes_in

if TYPE_CHECKING:
    from collections.abc import Collection, Mapping, Sequence

    from activegraph_cli.loops.recorded import Exchange

    # An answer's turns, and those that followed it.
    Added = tuple[list[object], list[object]]

# Its letter would seem to be a part of a path that follows it.
_LINE_END = re.compile(r"(\\[nrt])")
_PATH = re.compile(r"[\w./@+-]{2,300}")
_MAX_PATHS, _MAX_FILE_BYTES = 2000, 1 << 20


class Restoring:
    """Restores for one attempt, which works in `folder`. Earlier ones started in `earlier`.

    Their paths are replaced once it `has_moved`. Otherwise the model would go on editing the files in the old place.
    `roots` are those among them that were the top of the agent's files, and the last of those is today's.
    """

    def __init__(
        self,
        environment: Mapping[str, str],
        folder: str,
        earlier: list[str],
        has_moved: bool,
        roots: Sequence[str] = (),
    ) -> None:
        self._environment = environment
        self._start = os.path.realpath(folder)
        self._in_files: dict[str, str] = {}
        self._folder = dumps(folder)[1:-1]
        self._earlier = {dumps(name)[1:-1] for name in earlier} - {self._folder}
        self._pattern = re.compile(folder_pattern([self._folder, *self._earlier]))
        self._has_moved = has_moved
        self._roots = {dumps(root)[1:-1]: dumps(roots[-1])[1:-1] for root in roots}

    def note_request(self, text: str) -> None:
        """A script may start anywhere, and go to its own folder. It has moved if it names today's and no other."""
        if self._earlier and not self._has_moved:
            self._has_moved = set(self._pattern.findall(" ".join(_LINE_END.split(text)))) == {self._folder}

    def in_todays_folder(self, json: str) -> str:
        if not (self._has_moved and self._earlier):
            return json
        return "".join(
            self._pattern.sub(lambda found: self._roots.get(found[0], self._folder), piece)
            for piece in _LINE_END.split(json)
        )

    def value(self, stored: object, secrets: Collection[str]) -> Any:
        text = self.in_todays_folder(dumps(stored))
        restorer = Restorer(self._environment, secrets, self._in_files)
        restored = restorer.json(text)
        if restorer.lost and self._read_files_named_in(text):
            restored = Restorer(self._environment, secrets, self._in_files).json(text)
        return parse(restored)

    def _read_files_named_in(self, text: str) -> bool:
        """Look for secrets in the files that a turn names, since a tool may have read or written one there."""
        known = len(self._in_files)
        for word in islice(dict.fromkeys(_PATH.findall(" ".join(_LINE_END.split(text)))), _MAX_PATHS):
            with suppress(OSError):
                path = os.path.realpath(os.path.join(self._start, word))
                if is_within(path, self._start) and os.path.isfile(path) and os.path.getsize(path) <= _MAX_FILE_BYTES:
                    with open(path, encoding="utf-8", errors="replace") as file:
                        content = file.read()
                    self._in_files |= {content[start:end]: name for start, end, name in shapes_in(content)}
        return len(self._in_files) > known

    def added_after(self, exchange: Exchange, added: Stretch | None = None) -> Added:
        """An exchange's answer as the next request repeated it, and the turns that followed."""
        assert exchange.after
        added = added or exchange.added or last_stretch(exchange.after.last)
        essentials, secrets = Essentials(numbers=exchange.ids_in(added)), exchange.after.secrets
        answer, rest = (essentials.of_turns([line.turn for line in lines]) for lines in added)
        answer, rest = self.value([exchange.api.with_own_ids(answer, exchange.reply), rest], secrets)
        return answer, rest

    def conversation(self, exchange: Exchange) -> list[object]:
        """All the turns of an exchange's request."""
        later = []
        while exchange.before and exchange.before.added:
            start = exchange.before.size
            lines = lines_to(exchange.last, start)
            answer = [line for line in lines if line.is_answer]
            later.append(self.added_after(exchange.before, Stretch(answer, lines[len(answer) :])))
            exchange = exchange.before
        opening: list[object] = self.value([line.turn for line in lines_to(exchange.last)], exchange.secrets)
        return opening + [turn for answer, rest in reversed(later) for turn in (*answer, *rest)]
