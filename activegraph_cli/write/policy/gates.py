"""Gates: a pack's programs that see a change and its view, and pass or refuse it."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from activegraph_cli.errors import UnauthorizedError
from activegraph_cli.graph.view import MAX_BYTES, View, view_of
from activegraph_cli.hashing import sha3
from activegraph_cli.jsontext import Raw, dumps
from activegraph_cli.process.body import Body, BodyError
from activegraph_cli.redaction import in_bytes
from activegraph_cli.write.scope import Scope

if TYPE_CHECKING:
    from activegraph_cli.graph.overlay import Change, Overlay
    from activegraph_cli.packformat.loaded import Loaded
    from activegraph_cli.session import Session

_SHOWN_CHARS = 500


class Gates:
    """Runs the gates for one write, and remembers their passes in case the write is judged again."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._pass_id = os.urandom(4).hex()
        self._passed: set[bytes] = set()

    def require_pass(self, loaded: Loaded, name: str, change: Change, actor: str, overlay: Overlay) -> None:
        gate, settings = loaded.pack.gates[name], self._session.settings
        scope, run, full_name = Scope(self._session), overlay.graph.run, f"{loaded.pack.name}.{name}"
        if scope.is_in_gate_named(run, full_name):  # it would start itself without end
            raise UnauthorizedError(
                f"the gate {name} of the pack {loaded.pack.name} cannot judge its own request to {change}",
                hint="narrow its policy with kind or actions",
            )
        view = view_of(overlay, gate.view or View(max_bytes=MAX_BYTES), change.ends)
        given = {"run": run.id, "change": change.described() | {"actor": actor}, "view": view}
        stdin = dumps(given | {"settings": Raw(loaded.settings)}).encode(errors="backslashreplace") + b"\n"
        question = sha3(f"{loaded.pack.hash} {name} ".encode() + stdin)
        if question in self._passed:
            return
        change_name = sha3(dumps([full_name, given["change"]]).encode(errors="backslashreplace")).hex()[:12]
        body = Body.under(settings, gate.program.timeout_s)
        # The gate runs outside the writer's script or firing, whose attempt is locked while this write is judged.
        variables = (
            self._session.variables | loaded.variables() | scope.for_gate(run, full_name, change_name, self._pass_id)
        )
        try:
            body.run(loaded.argv(gate.program, "gate"), stdin, variables, lambda: None)
        except BodyError as cause:
            said = in_bytes(bytes(body.output), settings.secrets).decode(errors="replace").strip() or body.stderr
            reason = said if said and str(cause) == "exit status 1" else f"{cause}: {said}".removesuffix(": ")
            raise UnauthorizedError(
                f"the gate {name} of the pack {loaded.pack.name} refuses to {change}: {reason[-_SHOWN_CHARS:]}"
            ) from None
        # A gate that declares no view may have looked anything up, so it is asked again if the run moves.
        if gate.view:
            self._passed.add(question)
