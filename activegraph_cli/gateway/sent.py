"""What a call must know of an HTTP request apart from its fields."""

from __future__ import annotations

from base64 import b64decode
from typing import TYPE_CHECKING

from activegraph_cli.redaction import MARKER_WORD
from activegraph_cli.redaction.markers import lost_in
from activegraph_cli.steps.answers import Terms
from activegraph_cli.steps.sender import SCRIPT

if TYPE_CHECKING:
    from activegraph_cli.gateway.client import Client
    from activegraph_cli.steps.call import Call


def terms_of(client: Client, is_repeatable: bool) -> Terms:
    sender = client.sender
    return Terms(worker=sender.worker, is_by_script=sender.name == SCRIPT).for_tool(None, is_repeatable)


def note_lost_markers(call: Call, client: Client, body: str) -> None:
    """Tell a call of the lost markers that it would send, since not all that is sent is in its request's fields."""
    for sent in (body, client.query, _basic_login(client), *client.headers.values()):
        if MARKER_WORD in sent and (lost := lost_in(sent)):
            call.came_with.add(lost)


def _basic_login(client: Client) -> str:
    scheme, _, encoded = client.headers.get("authorization", "").partition(" ")
    try:
        return b64decode(encoded).decode("latin-1") if scheme.lower() == "basic" else ""
    except ValueError:
        return ""
