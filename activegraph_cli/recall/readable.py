"""The events of a run as recall reads them: a packed call as its words, and not as its references to values."""

from __future__ import annotations

from activegraph_cli.jsontext import dumps
from activegraph_cli.log.calls import Request, label_of
from activegraph_cli.log.model import LABEL_FIELDS, REQUESTS, has_references

TYPE_CHECKING = False
if TYPE_CHECKING:
    from activegraph_cli.llm.call_text import CallTexts
    from activegraph_cli.log.interface import Log
    from activegraph_cli.log.model import Event, Run

_MAX_CALL_BYTES = 256 << 20


class Readable:
    """A reader of one run's events."""

    def __init__(self, log: Log, run: Run) -> None:
        self._log = log
        self._given = run
        self._texts: CallTexts | None = None

    @property
    def _run(self) -> Run:
        """With its whole lineage, which a search of all runs leaves out unless a call refers to it."""
        if self._given.slices[0].after:
            self._given = self._log.runs.get(self._given.id)
        return self._given

    def of(self, event: Event) -> Event:
        """The event, with a payload that has been made readable. Of a conversation it has only the new messages."""
        if event.type in REQUESTS:
            request = event.payload
        elif (
            event.type in LABEL_FIELDS
            and event.caused_by
            and (has_references(event.payload) or '"status":' in event.payload)
        ):
            request = self._log.events.at(self._run, event.caused_by).payload
        else:
            return event
        if Request(request).kind.is_packed:
            label = {LABEL_FIELDS[event.type]: label_of(event.payload)}
            event.payload = dumps(label | self._words(event, request)).encode(errors="replace").decode()
        return event

    def _words(self, event: Event, request: str) -> dict[str, str]:
        from activegraph_cli.llm.call_text import CallTexts, new_in
        from activegraph_cli.log.values import Values

        texts = self._texts = self._texts or CallTexts(Values(self._log, self._run, _MAX_CALL_BYTES))
        if event.type == "llm.requested":
            return {"prompt": "\n".join(map(str, new_in(texts.conversation(request))))}
        if event.type == "llm.responded":
            return {"text": str(texts.reply(request, event.payload))}
        return (
            {"args": texts.input(request)}
            if event.type in REQUESTS
            else {"result": texts.output(request, event.payload)}
        )
