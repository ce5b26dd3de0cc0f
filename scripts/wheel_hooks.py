"""Build hooks: the command's launcher, and the hash of the sources."""

import runpy
import sys
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from hatchling.metadata.plugin.interface import MetadataHookInterface

# The launcher that pip generates imports `re`, which is a fifth of an emit, so we ship our own. But pip only
# pastes the interpreter's path into that one, so a path that cannot stand after #! needs pip's after all.
OWN_LAUNCHER = " " not in sys.executable and len(sys.executable) < 120


class Launcher(MetadataHookInterface):
    def update(self, metadata: dict[str, Any]) -> None:
        metadata["scripts"] = {} if OWN_LAUNCHER else {"active-graph": "activegraph_cli.doors.cli.main:main"}


class Stamp(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._folder = tempfile.TemporaryDirectory()
        if OWN_LAUNCHER:
            build_data["shared_scripts"]["scripts/launcher"] = "active-graph"
        if version != "editable":
            package = Path(self.root, "activegraph_cli")
            build_id = runpy.run_path(str(package / "build_id.py"))
            stamp = Path(self._folder.name, build_id["STAMP_FILE"])
            stamp.write_text(build_id["hash_sources"](str(package)))
            build_data["force_include"][str(stamp)] = f"activegraph_cli/{stamp.name}"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._folder.cleanup()
