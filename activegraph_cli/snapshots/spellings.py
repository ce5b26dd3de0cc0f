"""Finding the paths in a text that lead into some folders, whether directly, through a link or from the home folder."""

from __future__ import annotations

import os
import re
from typing import TYPE_CHECKING

from activegraph_cli.jsontext.masks import folder_pattern

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

_REST = r"""[^\s'":;&|<>()]*"""
_HOME = re.compile(r"\A(?:~|\$HOME|\$\{HOME\})(?=/)")
_ANY_PATH = re.compile(r"""(?<![\w.])(?:~|\$HOME|\$\{HOME\})?/[^\s'":;&|<>(),]*""")


class Spellings:
    """The ways into `roots`, which are real paths. `known` are paths to look for even if they have a space in them."""

    def __init__(self, roots: Sequence[str], known: Sequence[str]) -> None:
        self._roots = roots
        self._known = known

    def root_of(self, path: str) -> str:
        """The root with which a direct path begins."""
        return next(root for root in self._roots if re.match(folder_pattern([root]), path))

    def direct(self, path: str) -> str:
        """A path, as one that begins with a root, or nothing if it leads into none. Links within a root stay."""
        way, real = self._way_in(path)
        return real + path.removeprefix(way) if way else ""

    def of_roots(self) -> list[str]:
        """The spellings of the roots themselves, with which the known paths begin."""
        return [way for way, real in map(self._way_in, self._known) if real in self._roots]

    def replace(self, text: str, replaced: Callable[[str], str | None]) -> str:
        """Replace each path that leads into a root. `replaced` gets its direct form, and returns None to leave it."""
        ways = dict(map(self._way_in, {*self._known, *_ANY_PATH.findall(text)})) | {root: root for root in self._roots}
        pattern = f"({folder_pattern(filter(None, ways))})({_REST})"
        return re.sub(pattern, lambda found: replaced(ways[found[1]] + found[2]) or found[0], text)

    def _way_in(self, path: str) -> tuple[str, str]:
        """The shortest start of a path that leads into a root, and its real path. Both are empty if none does."""
        names = path.split("/") if _ANY_PATH.match(path) else []
        for count in range(2, len(names) + 1):
            way = "/".join(names[:count])
            if way == "/proc":  # its links lead elsewhere for each process
                break
            real = os.path.realpath(_HOME.sub(lambda _: os.path.expanduser("~"), way))
            if any(os.path.commonpath([real, root]) == root for root in self._roots):
                return way, real
        return "", ""
