"""A build hook that puts the hash of the sources into the wheel."""

import runpy
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class StampWheel(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._folder = tempfile.TemporaryDirectory()
        if version == "editable":
            return
        package = Path(self.root, "activegraph_cli")
        build_id = runpy.run_path(str(package / "build_id.py"))
        stamp = Path(self._folder.name, build_id["STAMP_FILE"])
        stamp.write_text(build_id["hash_sources"](str(package)))
        build_data["force_include"][str(stamp)] = f"activegraph_cli/{stamp.name}"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._folder.cleanup()
