"""What must not leave the store in a file: the stderr of calls, and the secrets that are known today."""

from __future__ import annotations

import re
from binascii import a2b_base64
from collections import deque
from contextlib import suppress
from typing import TYPE_CHECKING

from activegraph_cli.errors import InvalidError
from activegraph_cli.jsontext import fields_in
from activegraph_cli.log import marks
from activegraph_cli.log.model import RESPONSES, VALUE
from activegraph_cli.redaction import first_named
from activegraph_cli.redaction.names import is_findable

if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

    from activegraph_cli.log.digest import Stored
    from activegraph_cli.settings import Settings

_BASE64 = re.compile(r'_base64":"([A-Za-z0-9+/=]+)"')
_NOT_LETTERS = re.compile(r"\\+(?:u[0-9a-fA-F]{4}|[nrtbf])|[^A-Za-z0-9]")
# How far after a failure its stderr is looked for, and how much of its end must be found.
_MAX_HELD_EVENTS, _MAX_HELD_CHARS, _TELLING_CHARS = 200, 32 << 20, 200
_MAX_REMEMBERED = 10_000


def without_stderr(events: Iterable[Stored]) -> Iterator[Stored]:
    """Events whose responses have no stderr.

    A program may be given a failed tool's stderr and pass it on, as a tool loop does to its model. The recording then
    has that text anyway, and a check needs it in order to ask the same. So it is kept where a later event quotes it.
    """
    held: deque[tuple[Stored, str]] = deque()
    quoted, size, before = set[str](), 0, ""
    for event in events:
        if held:
            letters = _letters(_text_of(event.type, event.payload))
            quoted.update(ending for _, ending in held if ending and ending in before + letters)
            before = letters[-_TELLING_CHARS:]
        held.append((event, _ending_of_stderr(event)))
        size += len(event.payload)
        while held and (
            not held[0][1] or held[0][1] in quoted or len(held) > _MAX_HELD_EVENTS or size > _MAX_HELD_CHARS
        ):
            first, ending = held.popleft()
            size -= len(first.payload)
            yield first if ending in quoted else _stripped(first)
        if len(quoted) > _MAX_REMEMBERED and not held:
            quoted.clear()
    yield from (event if ending in quoted else _stripped(event) for event, ending in held)


class SecretGuard:
    """Refuses the events of a run, given in order, if one holds a secret that was none when it was stored.

    Redacting would change their hashes, so that a recording would no longer be of that run.
    """

    def __init__(self, settings: Settings) -> None:
        self._secrets = {secret: name for secret, name in settings.secrets.items() if is_findable(secret)}
        self.knows_any = bool(self._secrets)
        self._reach = 8 * max(map(len, self._secrets), default=0)
        self._before = ""

    def require_none(self, run_id: str, seq: int, type: str, *texts: str | None) -> None:
        """`texts` are an event's payload, and then its other fields. With seq 0 they are the script's output."""
        if not self._secrets:
            return
        text = _text_of(type, texts[0] or "")
        if type == VALUE:  # a secret may be split between two chunks
            text, self._before = self._before + text, text[-self._reach :]
        if name := first_named("\n".join([text, *filter(None, texts[1:])]), self._secrets):
            place = f"seq {seq}" if seq else "the output"
            raise InvalidError(
                f"{place} of run {run_id} holds the value of {name}, which was no secret when it was stored",
                hint=f"record the run again with {name} set, and erase this one with `purge`; "
                f"if that value is no secret, put `env -u {name}` before this command",
            )

    def passing(self, run_id: str, events: Iterable[Stored]) -> Iterator[Stored]:
        for event in events:
            self.require_none(run_id, event.seq, event.type, event.payload, event.ctx, event.idem, event.actor)
            yield event

    def require_none_in(self, run_id: str, events: Iterable[Stored]) -> None:
        deque(self.passing(run_id, events) if self._secrets else (), maxlen=0)


def _text_of(type: str, payload: str) -> str:
    """A payload with what it has in base64 decoded, or of a chunk only its content."""
    if type == VALUE and payload.startswith('{"data":"'):
        return payload[len('{"data":"') : -len('"}')]
    decoded = []
    for encoded in _BASE64.findall(payload):
        with suppress(ValueError):
            decoded.append(a2b_base64(encoded).decode(errors="surrogateescape"))
    return "\n".join(decoded if type == VALUE and decoded else [payload, *decoded])


def _has_stderr(event: Stored) -> bool:
    return event.type in RESPONSES and '"stderr":' in (event.ctx or "")


def _ending_of_stderr(event: Stored) -> str:
    """The last letters of a failed tool's stderr, as they are in a quotation however that is escaped."""
    if not (_has_stderr(event) and event.type == "tool.responded" and fields_in(event.payload).get("exit") != "0"):
        return ""
    return _letters(str(fields_in(event.ctx).get("stderr", "")))[-_TELLING_CHARS:]


def _letters(text: str) -> str:
    return _NOT_LETTERS.sub("", text)


def _stripped(event: Stored) -> Stored:
    return event._replace(ctx=marks.replaced(event.ctx or "", "stderr", None)) if _has_stderr(event) else event
