"""Finding packs by name, and describing them."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from activegraph_cli.errors import InvalidError, NotFoundError, UnauthorizedError, quoted
from activegraph_cli.jsontext import Raw
from activegraph_cli.jsontext.native import to_json
from activegraph_cli.packformat import sources
from activegraph_cli.packformat.content import RECORDINGS
from activegraph_cli.packformat.loaded import Loaded
from activegraph_cli.packformat.table import did_you_mean
from activegraph_cli.write.rules import rules_of
from activegraph_cli.write.scope import Scope

if TYPE_CHECKING:
    from collections.abc import Iterator

    from activegraph_cli.graph.changes import Fields
    from activegraph_cli.packformat.model import Pack
    from activegraph_cli.session import Session


def of_run(session: Session, run_id: str) -> Iterator[Fields]:
    rules = rules_of(session, Scope(session).visible_run(run_id))
    for name, enabled in rules.enabled.items():
        try:
            parts = {"installed": True} | _parts(rules.loaded(name).pack)
        except UnauthorizedError:
            parts = {"installed": False}
        yield enabled.described() | {"seq": enabled.seq} | parts


def available(session: Session) -> Iterator[Fields]:
    for folder in sources.bundled_folders().values():
        below = os.path.join(folder, RECORDINGS)
        names = sorted(os.listdir(below)) if os.path.isdir(below) else []
        recordings = [os.path.join(below, name) for name in names if name.endswith(".jsonl")]
        yield _described(sources.in_folder(folder)) | {"source": "bundled", "dir": folder, "recordings": recordings}
    for name, content_hash in session.log.packs.newest().items():
        if name not in sources.bundled_folders() and (pack := sources.installed(session, content_hash)):
            yield _described(pack) | {"source": "store"}


def _described(pack: Pack) -> Fields:
    return {"pack": pack.name, "version": pack.version, "hash": pack.hash, "settings": _defaults(pack), **_parts(pack)}


def _defaults(pack: Pack) -> Raw:
    return Raw(to_json(pack.settings, "settings"))


def _parts(pack: Pack) -> Fields:
    sections = ("needs", "provides", "kinds", "behaviors", "tools", "servers", "commands")
    listed = {name: list(getattr(pack, name)) for name in sections}
    return {"description": pack.description, **listed, "policies": len(pack.policies)}


def by_name(session: Session, name: str, run_id: str) -> tuple[Loaded, bool] | None:
    """Find a pack, and say whether the run has loaded it.

    The run's own comes first. Otherwise it is the bundled or the newest installed one, with its default settings.
    """
    try:
        if run_id and name in (rules := rules_of(session, Scope(session).visible_run(run_id))).enabled:
            return rules.loaded(name), True
    except NotFoundError:
        pass  # a command that needs the run says so
    if pack := sources.bundled(name):
        return Loaded(pack, _defaults(pack), session.folder, run_id, sources.bundled_folders()[name]), False
    if pack := sources.installed(session, session.log.packs.newest().get(name, "")):
        return Loaded(pack, _defaults(pack), session.folder, run_id), False
    return None


def having(session: Session, run_id: str, section: str, name: str) -> Loaded:
    """The run's pack that has this tool, or this behaviour, whose name is PACK.NAME."""
    owners = {
        f"{loaded.pack.name}.{key}" if section == "behaviors" else key: loaded
        for loaded in rules_of(session, Scope(session).visible_run(run_id)).packs
        for key in getattr(loaded.pack, section)
    }
    if name not in owners:
        raise InvalidError(
            f"no pack of run {run_id} has {quoted(name)} among its {section}", hint=did_you_mean(name, owners)
        )
    return owners[name]


def changes_between(session: Session, a: str, b: str) -> Fields:
    """How the packs of two runs differ. It is empty if they have the same packs, with the same settings."""
    old, new = (
        {name: pack.described() for name, pack in rules_of(session, Scope(session).visible_run(run)).enabled.items()}
        for run in (a, b)
    )
    changes = {
        "added": [pack for name, pack in new.items() if name not in old],
        "removed": [pack for name, pack in old.items() if name not in new],
        "changed": [
            {"pack": name, "from": old[name], "to": pack} for name, pack in new.items() if old.get(name, pack) != pack
        ],
    }
    return {"packs": changes} if any(changes.values()) else {}
