"""A pack as a run has it: with its settings, and ready to be started."""

from __future__ import annotations

import os
import posixpath
import sys
from functools import cached_property
from typing import TYPE_CHECKING

from activegraph_cli.jsontext import member_texts
from activegraph_cli.packformat.content import unpacked
from activegraph_cli.process.self_argv import pack_runner_argv

if TYPE_CHECKING:
    from activegraph_cli.packformat.model import Pack, Policy, Program


class Loaded:
    """A pack with its settings, which are JSON text, for one run.

    Without `folder`, the files are unpacked into the store when a program needs them.
    """

    def __init__(self, pack: Pack, settings: str, store: str, run_id: str, folder: str = "") -> None:
        self.pack = pack
        self.settings = settings
        self._store = store
        self._run_id = run_id
        self._folder = folder

    @cached_property
    def folder(self) -> str:
        return self._folder or unpacked(self._store, self.pack.hash, self.pack.files)

    @cached_property
    def policies(self) -> list[Policy]:
        """Those that apply under these settings."""
        settings = member_texts(self.settings)
        return [policy for policy in self.pack.policies if not policy.when or settings.get(policy.when) != "false"]

    def variables(self) -> dict[str, str]:
        return {
            "AG_DIR": self._store,
            "AG_RUN": self._run_id,
            "AG_PACK_DIR": self.folder,
            "AG_PACK_SETTINGS": self.settings,
        }

    def argv(self, program: Program, role: str, *more: str) -> list[str]:
        """The argv that starts one of the pack's programs.

        `role` is tool, gate or the like, which decides what a function is given and what its result means.
        """
        if program.function:
            return [*pack_runner_argv(), role, program.function, *more]
        words = [
            os.path.join(self.folder, path) if (path := posixpath.normpath(word)) in self.pack.files else word
            for word in program.argv
        ]
        return [sys.executable, *words[1:]] if words[0] == "python" else words
