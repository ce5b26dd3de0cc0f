"""Every command, declared once. A door finds one here by name, and only its module is imported."""

from __future__ import annotations

from activegraph_cli.commands.declare import DECLARED

TYPE_CHECKING = False
if TYPE_CHECKING:
    from activegraph_cli.commands.declare import Command

# By job, the everyday ones first: heading -> module -> commands.
GROUPS = {
    "Run an agent, resumably": {"resume": "exec settle", "steps": "call llm", "doors": "mcp-proxy"},
    "Record a run": {
        "runs": "run-start run-end",
        "emit": "emit emit-batch",
        "frames": "frame-open frame-close",
        "snapshots": "snapshot",
    },
    "Read it": {
        "runs": "runs",
        "inspect": "show calls",
        "snapshots": "edits",
        "events": "events wait",
        "graph": "graph query view explain",
        "recall": "recall",
        "report": "report",
    },
    "React to it": {"behaviors": "behavior-add behaviors behavior-remove react", "budgets": "budget"},
    "Packs and approvals": {
        "packs": "pack-load pack-unload packs pack-new pack-run",
        "patches": "propose pending approve reject",
    },
    "Branch, compare and check": {
        "runs": "fork",
        "graph": "diff",
        "promote": "promote rollback",
        "trials": "trial trials score cases",
        "recordings": "export import check",
        "replay": "replay cache-lookup",
        "verify": "verify digest",
    },
    "Count the cost": {"stats": "stats insights", "scan": "scan"},
    "Look after the store": {
        "segments": "maintain seal archive verify-files",
        "erase": "purge segment-rewrite",
        "store": "backup restore copy init doctor migrate",
        "graph": "project",
    },
    "Other ways in": {"doors": "shell serve rpc-child mcp"},
    "About": {"about": "help version", "setup": "setup completion"},
}
MODULES = {name: module for group in GROUPS.values() for module, names in group.items() for name in names.split()}


def find(name: str) -> Command | None:
    if name in MODULES and name not in DECLARED:
        __import__(f"{__name__}.{MODULES[name]}")
    return DECLARED.get(name)


def every_command() -> list[Command]:
    return [command for name in MODULES if (command := find(name))]
