"""The packs with which a recording is checked. The recording names them, and never supplies them."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING

from activegraph_cli.errors import UnauthorizedError, quoted
from activegraph_cli.log.model import STEP_KEY_PREFIX
from activegraph_cli.packformat import sources
from activegraph_cli.write.pack_loading import enabling, load
from activegraph_cli.write.rules import Enabled

if TYPE_CHECKING:
    from activegraph_cli.check.effective_run import EffectiveRun
    from activegraph_cli.log.digest import Stored
    from activegraph_cli.log.model import Run
    from activegraph_cli.packformat.model import Pack
    from activegraph_cli.session import Session


def _loads(effective: EffectiveRun) -> dict[str, Enabled]:
    found = (Enabled.of(event.payload, event.seq) for event, _ in effective.all if event.type == "pack.enabled")
    return {pack.name: pack for pack in found}


def changed_packs(recorded: EffectiveRun, replayed: EffectiveRun) -> list[dict[str, object]]:
    old = {name: {"version": pack.version, "hash": pack.hash} for name, pack in _loads(recorded).items()}
    new = {name: {"version": pack.version, "hash": pack.hash} for name, pack in _loads(replayed).items()}
    return [{"pack": name, "from": old.get(name), "to": pack} for name, pack in new.items() if old.get(name) != pack]


def tests_a_pack(session: Session, recorded: EffectiveRun, replayed: EffectiveRun) -> bool:
    """Whether a check in which nothing fired has still put a pack to the test.

    Its policies or schemas have judged the events. Or its own commands made the run, so that there is no script to
    give, and it has been loaded with the recorded settings.
    """
    had_script = any(call.attempt for call in recorded.calls)
    had_script |= any((event.idem or "").startswith(STEP_KEY_PREFIX) for event, _ in recorded.steps)
    for loaded in _loads(replayed).values():
        pack = sources.installed(session, loaded.hash)
        if pack and (pack.policies or set(pack.kinds.values()) - {"{}"} or (pack.commands and not had_script)):
            return True
    return False


class TodaysPacks:
    """Chooses the packs for one replay, in the place of the recorded ones.

    `given` are those of --pack. `added_seqs` are the seqs at which the replay loads those that the recording lacks.
    """

    def __init__(self, own: Session, scratch: Session, given: list[Pack]) -> None:
        self.added_seqs = range(0)
        self._own = own
        self._scratch = scratch
        self._given = {pack.name: pack for pack in given}
        for pack in given:
            scratch.open_log(create=True).packs.put(pack.name, pack.hash, pack.files)

    def load_unrecorded(self, run: Run, effective: EffectiveRun) -> None:
        if unrecorded := [pack for name, pack in self._given.items() if name not in _loads(effective)]:
            for pack in unrecorded:
                load(self._scratch, run.id, pack, {})
            self.added_seqs = range(2, self._scratch.log.events.head(run) + 1)

    def restated(self, event: Stored) -> Stored:
        """A recorded `pack.enabled`, rewritten to load today's pack. Any other event is left as it is."""
        if event.type != "pack.enabled":
            return event
        old = Enabled.of(event.payload, event.seq)
        newest = self._own.log.packs.newest().get(old.name, "")
        pack = (
            self._given.get(old.name)
            or sources.installed(self._own, old.hash)
            or sources.bundled(old.name)
            or sources.installed(self._own, newest)
        )
        if pack is None:
            raise UnauthorizedError(
                f"it needs the pack {quoted(old.name)}, which is not installed", hint="give --pack DIR"
            )
        return event._replace(payload=enabling(self._scratch, pack, json.loads(old.given)).payload)
