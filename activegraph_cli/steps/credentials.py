"""Hiding the credentials in a call's surroundings, which are only compared and never served.

So this hides more than `redaction`, which must leave ordinary text whole: also what stands under a telling name.
"""

from __future__ import annotations

import functools
import os
import re

from activegraph_cli.hashing import sha3
from activegraph_cli.redaction import first_named, in_text, names
from activegraph_cli.redaction.markers import ANY_SECRET, lost_in
from activegraph_cli.redaction.names import is_findable, is_secret_name, is_token_of_a_thing, may_be_key
from activegraph_cli.redaction.shapes import shapes_in
from activegraph_cli.settings import Settings

HIDDEN = ANY_SECRET
# In an address or a connection string. The rest of that still tells two apart.
_PARAMETER = re.compile(
    r"((?:^|[?&; ])[\w-]{0,20}(?:token|secret|password|pwd|api_?key|signature)=)(?!\[REDACTED:)[^\s&;]+", re.IGNORECASE
)
# Any marker but that of a webhook's path, which says what a call is about.
_MARKER = re.compile(r"(?<!/)\[REDACTED:[\w.:-]+\]")
_SHORTEST_CHARS = 8
names_a_secret = functools.lru_cache(16384)(names.names_a_secret)


def is_header(items: list[object]) -> bool:
    """Whether it is a credential's name and its value."""
    return len(items) == 2 and type(items[0]) is str and names_a_secret(items[0])


def hidden(text: str) -> str:
    """What stands for a credential. A lost marker stays, so that the call is not made with it."""
    return ("REDACTED" in text and lost_in(text)) or HIDDEN


def without_credentials(text: str) -> str:
    if "REDACTED" in text and (lost := lost_in(text)):  # it stays, as in `hidden`
        return lost.join(map(without_credentials, text.split(lost))) if lost in text else text
    if len(text) < _SHORTEST_CHARS:
        return text
    return _MARKER.sub(HIDDEN, without_parameters(in_text(text, _known(len(os.environ))), is_data=False))


def without_parameters(text: str, is_data: bool) -> str:
    """A text without the values of parameters such as `token=`. What may tell two calls apart leaves its digest.

    That is so for a token such as a page's. In a text that `is_data` for a command, it is so for any token or
    signature. A password leaves none, since it could be guessed from one.
    """

    def hide(found: re.Match[str]) -> str:
        name = found[1].lower().removesuffix("=")
        counts = name.endswith(("token", "signature")) if is_data else is_token_of_a_thing(name)
        return found[1] + (digest_of(found[0]) if counts else HIDDEN)

    return _PARAMETER.sub(hide, text) if "=" in text else text


def digest_of(text: str) -> str:
    """What stands for a text that counts and is not stored."""
    return f"<digest {sha3(text.encode(errors='backslashreplace')).hex()[:32]}>"


def is_credential(text: str) -> bool:
    """Whether a text is one, or holds a known one. Prose that only shows what one looks like is none."""
    if len(text) < _SHORTEST_CHARS:
        return False
    if len(text.split(maxsplit=2)) <= 2 or text.startswith("-----BEGIN"):
        return without_credentials(text) != text or bool(shapes_in(text))
    return bool(first_named(text, _known(len(os.environ))))


@functools.lru_cache(1)
def _known(_variables: int) -> dict[str, str]:
    """The secrets of the environment, which is read again when it has grown. The gateway's address holds one."""
    settings = Settings(environment := dict(os.environ))
    named = (value for name, value in environment.items() if is_secret_name(name) or may_be_key(name, value))
    values = (*settings.secrets, settings.gateway, *(value for value in named if not value.startswith("/")))
    return dict.fromkeys(filter(is_findable, values), "KNOWN")
