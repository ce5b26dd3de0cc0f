"""The headers that are part of an HTTP tool's identity. Names are in lower case."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from activegraph_cli.gateway.credentials import may_be_credential

if TYPE_CHECKING:
    from collections.abc import Mapping

# These say what is to be done, as a path does. DynamoDB's GetItem and DeleteItem differ in nothing else.
OPERATIONS = ("x-amz-target", "soapaction", "x-http-method-override")
_OF_THE_TASK = (*OPERATIONS, "range", "content-range", "x-amz-copy-source", "x-amz-copy-source-range", "destination")
_FOR_WHOM = re.compile(
    r"account|tenant|organi[sz]ation|project|workspace|behalf|impersonat|customer|merchant|company"
    r"|\b(?:(?:acct|org|team|user|owner|realm|shop|store)(?:id|name)?|sudo|act-?as|run-?as|stripe-context)\b"
)
_BY_CHANCE = re.compile(
    r"trace|correlation|idempoten|\b(?:request-?id|span|date|time|timestamp|retry|attempt|nonce|agent|session|ip"
    r"|signature|sig|hmac)\b"
)


def identifying(headers: Mapping[str, str]) -> dict[str, str]:
    """Those that say what is to be done, or on whose behalf, in an order that does not depend on the client."""
    names = [name for name in _OF_THE_TASK if name in headers]
    names += sorted(name for name, value in headers.items() if _says_for_whom(name, value))
    return {name: headers[name] for name in names}


def _says_for_whom(name: str, value: str) -> bool:
    words = name.replace("_", "-")
    return bool(_FOR_WHOM.search(words)) and not (_BY_CHANCE.search(words) or may_be_credential(name, value))
