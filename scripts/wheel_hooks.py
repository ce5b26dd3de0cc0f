"""Build hooks: the command's launcher, the SQLite driver on musl, and the hash of the sources."""

import os
import runpy
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from hatchling.metadata.plugin.interface import MetadataHookInterface


def _is_built_by_pip_install() -> bool:
    """Whether the wheel goes straight into this Python. One from a URL is cached, and may later go into another."""
    parent = Path(f"/proc/{os.getppid()}/cmdline")
    words = parent.read_bytes().split(b"\0") if parent.exists() else []
    is_pip = any(Path(os.fsdecode(word)).name.startswith("pip") for word in words[:3])
    return is_pip and b"install" in words and not Path.cwd().name.startswith(("pip-req-build-", "activegraph-cli_"))


# The launcher that an older pip generates imports `re`, which is a fifth of an emit, so we have our own. But pip only
# pastes the interpreter's path into that one, so it is used only where the path is known, and can stand after #!.
OWN_LAUNCHER = " " not in sys.executable and len(sys.executable) < 120 and _is_built_by_pip_install()
# No environment marker tells musl from glibc.
ON_MUSL = "musl" in (sysconfig.get_config_var("HOST_GNU_TYPE") or "")


class Launcher(MetadataHookInterface):
    def update(self, metadata: dict[str, Any]) -> None:
        metadata["scripts"] = {} if OWN_LAUNCHER else {"active-graph": "activegraph_cli.doors.cli.main:main"}
        if ON_MUSL:
            others = [need for need in metadata["dependencies"] if not need.startswith(("pysqlite3", "sqlean"))]
            metadata["dependencies"] = [*others, "pysqlite3>=0.6; platform_machine == 'x86_64'"]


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
