"""What is on trial: batch lines, another version of a pack, or both."""

from __future__ import annotations

from typing import TYPE_CHECKING

from activegraph_cli.errors import InvalidError, UnauthorizedError
from activegraph_cli.graph.overlay import Overlay
from activegraph_cli.jsontext import Raw, dumps, parse
from activegraph_cli.jsontext.compare import differences
from activegraph_cli.jsontext.paths import fingerprint, without
from activegraph_cli.log.batch import BatchReader
from activegraph_cli.log.draft import Draft
from activegraph_cli.log.model import GRAPH_TYPES, TRIED
from activegraph_cli.log.spool import Spool
from activegraph_cli.packformat import sources
from activegraph_cli.write import pack_loading
from activegraph_cli.write.rules import rules_of
from activegraph_cli.write.run_writer import RunWriter

if TYPE_CHECKING:
    from activegraph_cli.graph import overlay
    from activegraph_cli.log.model import Run
    from activegraph_cli.session import Session

_MAX_BYTES = 16 << 20
_MAX_SHOWN_CHARS = 16 << 10


class TrialChange:
    """The change that a trial tries. `author` is the actor of all its events, on the fork and when it is promoted."""

    def __init__(
        self, session: Session, path: str | None, pack: str | None, settings: list[str], actor: str | None
    ) -> None:
        self._session = session
        self._drafts = _read(session, path) if path else []
        self._pack = sources.fetch(session, pack) if pack else None
        self._settings = pack_loading.given_settings(self._pack, settings) if self._pack else {}
        actors = {draft.actor for draft in self._drafts} - {"runtime"}
        if not actor and len(actors) > 1:
            raise InvalidError(
                f"{path}: a change has one author, not {' and '.join(sorted(actors))}", hint="--actor names it"
            )
        self.author = actor or min(actors, default="runtime")
        for draft in self._drafts:
            draft.actor = self.author

    @property
    def lines(self) -> list[Raw]:
        named = (({"as": draft.name[1:]} if draft.name else {}, draft) for draft in self._drafts)
        return [Raw(dumps({"type": draft.type, "payload": Raw(draft.payload), **name})) for name, draft in named]

    @property
    def digest(self) -> str:
        """A hash of the change, which is the same however its file is spelled."""
        return fingerprint(
            parse(dumps([self.lines, self.author, self._pack and self._pack.hash, self._settings]))
        ).hex()

    def described(self) -> dict[str, object]:
        shown = self.lines
        described: dict[str, object] = {"change": shown if sum(map(len, shown)) <= _MAX_SHOWN_CHARS else None}
        if pack := self._pack:
            described["pack"] = {"name": pack.name, "version": pack.version, "hash": pack.hash, "given": self._settings}
        return described

    def require_allowed(self, run: Run) -> None:
        """Refuse an agent's trial of a pack that lifts a limit. That is no verdict on the pack, and is not recorded."""
        if self._pack:
            pack_loading.require_may_load(self._session, run, self._pack, self._settings)

    def apply(self, fork: Run, allowed: list[str]) -> str | None:
        """Write the change to a fork, and return why it cannot be tried, or None.

        Approval is waived here, and is asked for when the change is promoted.
        """
        session = self._session
        try:
            self._load_pack(fork)
            before = session.log.events.head(fork)
            RunWriter(session, fork).write_judged(
                Spool(session.folder, [Draft(TRIED, "{}"), *(d.copy() for d in self._drafts)])
            )
        except (InvalidError, UnauthorizedError) as refusal:
            return refusal.message
        return self._outside(fork, before, allowed) or self._unfit_object(fork)

    def beyond_the_graph(self, fork: Run) -> list[Draft]:
        """The events that a promotion must add, since a merge carries only the graph: pack loads, and other types."""
        loads = self._session.log.events.read(fork, fork.own.after, types=("pack.enabled",))
        others = (draft for draft in self._drafts if draft.type not in GRAPH_TYPES)
        return [Draft(event.type, event.payload, self.author) for event in loads] + [
            Draft(draft.type, draft.payload, self.author, ctx=draft.ctx, label=draft.label) for draft in others
        ]

    def _load_pack(self, fork: Run) -> None:
        if pack := self._pack:
            pack_loading.load(self._session, fork.id, pack, self._settings)

    def _unfit_object(self, fork: Run) -> str | None:
        """Say which existing object breaks a schema of the new pack, if one does."""
        graph, policies = self._session.projection.graph(fork), rules_of(self._session, fork).policies
        for kind in self._pack.kinds if self._pack else ():
            for node in graph.nodes(kind):
                if fault := policies.schema_fault(kind, graph.data(node)):
                    return f"{node.id} would break {fault}"
        return None

    def _outside(self, fork: Run, before: int, allowed: list[str]) -> str | None:
        """Say what the change touches that `--allow` does not cover, if anything."""
        graph = Overlay(lambda: self._session.projection.graph(fork, before))
        for event in self._session.log.events.read(fork, before + 1) if allowed else ():
            if event.type not in GRAPH_TYPES:
                return f"--allow does not cover an event of the type {event.type}"
            for change in graph.changes(event.type, event.payload):
                if change.kind not in allowed and (what := _beyond_fields(change, allowed)):
                    return f"--allow does not cover {what}"
        return None


def _beyond_fields(change: overlay.Change, allowed: list[str]) -> str | None:
    paths = [tuple(path) for kind, *path in (entry.split(".") for entry in allowed) if kind == change.kind]
    if not (paths and change.before and change.after):
        return f"this: {change}"
    old, new = (without(parse(data), paths) for data in (change.before, change.after))
    return next(
        (f"{change.kind}{path[1:]}, which this changes: {change}" for path, _, _ in differences(old, new)), None
    )


def _read(session: Session, path: str) -> list[Draft]:
    drafts, size = [], 0
    try:
        with session.reading(path) as read:
            for draft in BatchReader(read, session.settings, session.folder, session.warn):
                drafts.append(draft)
                if (size := size + len(draft.payload) + 100) > _MAX_BYTES:
                    raise InvalidError(f"line {draft.line}: a change has at most {_MAX_BYTES >> 20} MiB")
        if not drafts:
            raise InvalidError("the change is empty", hint="give batch lines, as for emit-batch")
    except InvalidError as error:
        raise error if error.message.startswith("cannot open") else error.at(path) from None
    return drafts
