"""Gates: a pack's programs that see a change and its view, and pass or refuse it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from activegraph_cli.errors import UnauthorizedError
from activegraph_cli.graph.view import MAX_BYTES, View, view_of
from activegraph_cli.hashing import sha3
from activegraph_cli.jsontext import Raw, dumps
from activegraph_cli.process.body import Body, BodyError
from activegraph_cli.redaction import in_bytes

if TYPE_CHECKING:
    from activegraph_cli.graph.overlay import Change, Overlay
    from activegraph_cli.packformat.loaded import Loaded
    from activegraph_cli.session import Session

_SHOWN_CHARS = 500


class Gates:
    """For one write, over all its tries."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._passed: set[bytes] = set()

    def require_pass(self, loaded: Loaded, name: str, change: Change, actor: str, overlay: Overlay) -> None:
        gate, settings = loaded.pack.gates[name], self._session.settings
        own = f"{overlay.graph.run.id}:{loaded.pack.name}.{name}"
        if own in settings.gate.split():  # it would start itself without end
            raise UnauthorizedError(
                f"the gate {name} of the pack {loaded.pack.name} cannot judge its own request to {change}",
                hint="narrow its policy with kind or actions",
            )
        view = view_of(overlay, gate.view or View(max_bytes=MAX_BYTES), change.ends)
        given = {"run": overlay.graph.run.id, "change": change.described() | {"actor": actor}, "view": view}
        stdin = dumps(given | {"settings": Raw(loaded.settings)}).encode(errors="backslashreplace") + b"\n"
        question = sha3(f"{loaded.pack.hash} {name} ".encode() + stdin)
        if question in self._passed:
            return
        body = Body.under(settings, gate.program.timeout_s)
        # It is no part of the writer's work, and a script's attempt is locked while this write is judged.
        apart = {"AG_EXEC": "", "AG_FIRING": "", "AG_CALL": "", "AG_GATE": f"{settings.gate} {own}".strip()}
        variables = self._session.variables | loaded.variables() | apart
        try:
            body.run(loaded.argv(gate.program, "gate"), stdin, variables, lambda: None)
        except BodyError as cause:
            said = in_bytes(bytes(body.output), settings.secrets).decode(errors="replace").strip() or body.stderr
            reason = said if said and str(cause) == "exit status 1" else f"{cause}: {said}".removesuffix(": ")
            raise UnauthorizedError(
                f"the gate {name} of the pack {loaded.pack.name} refuses to {change}: {reason[-_SHOWN_CHARS:]}"
            ) from None
        # One that declares no view may have looked anything up, so it is asked again if the run moves.
        if gate.view:
            self._passed.add(question)
