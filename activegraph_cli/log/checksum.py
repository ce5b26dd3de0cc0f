"""Checksums for what decides a resume and is under no hash: an event's ctx, and a run's notes and key.

A checksum is stored as the first member of the JSON object that it covers, and readers take it out again. So no
command, digest or recording shows it. An object without one, as an earlier release wrote it, is taken as it is.
"""

from __future__ import annotations

from activegraph_cli.errors import damaged_event
from activegraph_cli.hashing import sha3
from activegraph_cli.jsontext import JsonError, parse
from activegraph_cli.log.validate import KEY_PREFIX

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from activegraph_cli.log.draft import Draft
    from activegraph_cli.log.model import Event

_START = '{"~sum":"'
_START_BYTES = _START.encode()
_SUM_BYTES = 4
_END = len(_START) + 2 * _SUM_BYTES + len('",')


def with_checksum(text: str, context: str = "") -> str:
    """An object's text, with a checksum over itself and `context`."""
    checksum = sha3(f"{context}{text}".encode(errors="surrogatepass"))[:_SUM_BYTES].hex()
    return f'{_START}{checksum}"{"" if text == "{}" else ","}{text[1:]}'


def checked(stored: str, context: str = "") -> str | None:
    """An object's text without its checksum, or None if it does not match."""
    if not stored.startswith(_START):
        try:  # the damage may be in the checksum's own name
            parse(stored)
        except JsonError:
            return None
        return stored
    text = "{" + (stored[_END:] or "}")
    return text if with_checksum(text, context) == stored else None


def ctx_to_store(draft: Draft, caused_by: int | None, is_protected: bool) -> str | None:
    """A draft's ctx as it is stored. The checksum also covers the fields that say whose marks these are."""
    if draft.ctx and (is_protected or draft.ctx.startswith(_START)):
        return with_checksum(draft.ctx, f"{draft.type} {draft.actor} {caused_by or None}")
    return draft.ctx


def checked_ctx(stored: str, type: str, actor: str, caused_by: int | None) -> str | None:
    """The ctx that `ctx_to_store` was given, or None if the event does not match its checksum."""
    return checked(stored, f"{type} {actor} {caused_by}")


def _intact_ctx(run_id: str, seq: int, stored: str, type: str, actor: str, caused_by: int | None) -> str:
    if (ctx := checked_ctx(stored, type, actor, caused_by)) is None:
        raise damaged_event(run_id, seq, "does not match the checksum of its ctx")
    return ctx


def with_intact_ctx(run_id: str, events: list[Event]) -> list[Event]:
    """Events as they were read from the store, with each ctx checked and without its checksum."""
    for event in events:
        if event.ctx and event.ctx.startswith(_START):
            event.ctx = _intact_ctx(run_id, event.seq, event.ctx, event.type, event.actor, event.caused_by)
    return events


def intact_fields(run_id: str, row: tuple[Any, ...]) -> tuple[Any, ...]:
    """The same for a row of `Events.fields`."""
    if not (row[-2] and row[-2].startswith(_START_BYTES)):
        return row
    ctx = _intact_ctx(run_id, row[0], row[-2].decode(errors="replace"), row[1], row[2], row[3])
    return (*row[:-2], ctx.encode(), row[-1])


def intact_call_event(run_id: str, event: Event) -> Event:
    """A request or a response, after checking it against its hash."""
    if event.hash != sha3(event.payload.encode()):
        raise damaged_event(run_id, event.seq, "does not match its hash")
    return event


def key_digest(tag: str) -> str:
    """What a run's env holds for each key among its tags, so that a damaged key is not taken for one that is unused."""
    return sha3(tag.encode(errors="surrogatepass"))[:12].hex()


def key_digests(tags: str) -> str:
    """The digests of the keys among a run's tags, which are given as JSON."""
    return " ".join(key_digest(tag) for tag in parse(tags) if type(tag) is str and tag.startswith(KEY_PREFIX))
