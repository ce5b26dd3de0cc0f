"""Telling the credentials in a call's surroundings, by their names, by their shapes and by the environment."""

from __future__ import annotations

import functools
import os
import re

from activegraph_cli.hashing import sha3
from activegraph_cli.redaction import in_text, is_secret_name
from activegraph_cli.settings import MIN_SECRET_CHARS, Settings

HIDDEN = "<secret>"
_SHAPES = re.compile(
    r"\b(?:(?:[spr]k[-_]|gh[opsur]_|github_pat_|glpat-|xox[a-z]-|hf_|gsk_|xai-|AIza|A[KS]IA)(?=[\w-]*\d)[\w-]{16,}"
    r"|(?:Bearer|Basic) (?=[a-z]*[^a-z\s])[\w.~+/=-]{12,}|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)"
    r"|-----BEGIN [A-Z ]*PRIVATE KEY-----[^-]*"
)
_WEBHOOK = re.compile(r"hooks\.slack\.com/[\w/-]{20,}|discord(?:app)?\.com/api/webhooks/[\w/-]{20,}")
# Within an address or a connection string. The rest of that still tells two apart.
_IN_ADDRESS = re.compile(
    r"(://[^\s:/@]*:)[^\s/]+(?=@)"
    r"|((?:^|[?&; ])[\w-]{0,20}(?:token|secret|password|pwd|api_?key|signature)=)(?!<digest )[^\s&;]+",
    re.IGNORECASE,
)
_KEY_NAME = re.compile(r"(?!.*(?:idem|cache|sort|partition|primary|object|issue)).*keys?", re.IGNORECASE)
_KEY = re.compile(r"(?=.*\d)[\w+=-]{16,}")
_TOKEN_OF_A_THING = re.compile(
    r"(?:page|next|cursor|continuation|sync|resume|card|payment|device|push|invite|reset|idempotency)_?token$",
    re.IGNORECASE,
)
_SHORTEST_CHARS = 8


@functools.lru_cache(16384)
def names_a_secret(name: str) -> bool:
    """Whether the strings under this attribute, variable or key are credentials."""
    if len(name) >= 100 or _TOKEN_OF_A_THING.search(name):
        return False
    return is_secret_name(name) or name.lower().endswith(("api_keys", "secrets", "cookies"))


def is_header(items: list[object]) -> bool:
    """Whether it is a credential's name and its value."""
    return len(items) == 2 and type(items[0]) is str and names_a_secret(items[0])


def may_be_key(name: str, text: str) -> bool:
    """Whether a value counts only by its digest, since it may be a credential and may be what a call is about.

    That is a long word under a name such as `key` or `stripe_key`, and any value of one such as `page_token`.
    """
    if name.endswith(("oken", "OKEN")):
        return not names_a_secret(name) and is_secret_name(name)
    return name.endswith(("ey", "EY", "eys")) and bool(_KEY_NAME.fullmatch(name) and _KEY.fullmatch(text))


def without_credentials(text: str) -> str:
    return text if len(text) < _SHORTEST_CHARS else without_shapes(_without_known(text), is_data=False)


def without_shapes(text: str, is_data: bool) -> str:
    """A text without what has the shape of a credential. What may tell two calls apart leaves its digest.

    That is so for a webhook and a token such as a page's. In a text that `is_data` for a command, it is so for any
    key, token or signature. A password leaves none, since it could be guessed from one.
    """

    def in_address(found: re.Match[str]) -> str:
        start = found[1] or found[2]
        name = start.lower().removesuffix("=")
        counts = name.endswith(("token", "signature")) if is_data else _TOKEN_OF_A_THING.search(name)
        return start + (digest_of(found[0]) if counts else HIDDEN)

    text = _WEBHOOK.sub(lambda found: digest_of(found[0]), text)
    text = _SHAPES.sub(lambda found: digest_of(found[0]) if is_data else HIDDEN, text)
    return _IN_ADDRESS.sub(in_address, text) if "=" in text or "@" in text else text


def digest_of(text: str) -> str:
    """What stands for a text that counts and is not stored."""
    return f"<digest {sha3(text.encode(errors='backslashreplace')).hex()[:32]}>"


def is_credential(text: str) -> bool:
    """Whether a text is one, or holds a known one. Prose that only shows what one looks like is none."""
    if len(text) < _SHORTEST_CHARS:
        return False
    is_word = " " not in text and "\n" not in text
    return (without_credentials(text) if is_word else _without_known(text)) != text or bool(_SHAPES.match(text))


def _without_known(text: str) -> str:
    for secret in _known(len(os.environ)) if len(text) >= MIN_SECRET_CHARS else ():
        if secret in text or "%" in text or "\\" in text:
            text = in_text(text, {secret: ""}).replace("[REDACTED:]", HIDDEN)
    return text


@functools.lru_cache(1)
def _known(_variables: int) -> list[str]:
    """The secrets of the environment, which is read again when it has grown. The gateway's address holds one."""
    settings = Settings(environment := dict(os.environ))
    names = [name for name in environment if is_secret_name(name) or may_be_key(name, environment[name])]
    named = [environment[name] for name in names if not environment[name].startswith("/")]
    found = {value for value in (*settings.secrets, settings.gateway, *named) if len(value) >= MIN_SECRET_CHARS}
    return sorted(found, key=lambda value: (-len(value), value))
