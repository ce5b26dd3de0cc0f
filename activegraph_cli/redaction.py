"""Replacing secrets by a marker that names their variable. `secrets` maps each value to that name."""

from __future__ import annotations

from activegraph_cli.errors import CUT_MARK, shortened
from activegraph_cli.jsontext import quote, value_at

TYPE_CHECKING = False
if TYPE_CHECKING:
    import re
    from collections.abc import Iterable, Iterator, Mapping

_SHORT_ESCAPES = {"\n": "n", "\r": "r", "\t": "t", "\b": "b", "\f": "f", '"': '"', "/": "/", "\\": ""}
# JSON within a string within JSON, and so on: each level doubles the backslashes.
_BACKSLASHES = r"\\{1,8}"
_TELLING_CHARS = 4
# The most bytes that any spelling of one character takes.
_LONGEST_SPELLING = 26
# Not `functools.cache`, whose import costs start-up time.
_compiled: dict[str, re.Pattern[str]] = {}
_MAX_COMPILED = 64
_SECRET_WORDS = frozenset(
    (
        "token",
        "secret",
        "password",
        "passwd",
        "pass",
        "passphrase",
        "credential",
        "credentials",
        "auth",
        "authorization",
    )
) | {"cookie", "bearer", "jwt", "dsn", "pat"}
_KINDS_OF_KEY = ("api", "access", "private", "signing", "encryption", "license", "master", "service", "subscription")


def in_text(text: str, secrets: Mapping[str, str]) -> str:
    """Redact a text, also where it is JSON that has escaped some of a secret's characters."""
    for secret, name in secrets.items():
        if _may_hold(text, secret):
            marker = f"[REDACTED:{name}]"
            text = text.replace(secret, marker)
            if "\\" in text or "%" in text or " " in secret:
                text = _spellings(secret).sub(marker, text)
    return text


def in_message(message: str, secrets: Mapping[str, str]) -> str:
    """Redact one of our error messages, in which a shortened quotation may end in the start of a secret."""
    *pieces, last = in_text(message, secrets).split(CUT_MARK)
    return CUT_MARK.join([*(at_the_end(piece, secrets, _TELLING_CHARS) for piece in pieces), last])


def at_the_end(text: str, secrets: Mapping[str, str], fewest_chars: int) -> str:
    """Redact the start of a secret with which a text breaks off, if that has at least this many characters."""
    redacted = text
    for secret, name in secrets.items():
        starts = (secret[:size] for size in range(min(len(secret), len(text)), fewest_chars - 1, -1))
        if start := next(filter(text.endswith, starts), None):
            redacted = f"{text.removesuffix(start)}[REDACTED:{name}]"
    return redacted


def in_bytes(data: bytes, secrets: Mapping[str, str]) -> bytes:
    return in_text(data.decode(errors="surrogateescape"), secrets).encode(errors="surrogateescape") if secrets else data


def in_stream(chunks: Iterable[bytes], secrets: Mapping[str, str]) -> Iterator[bytes]:
    """The same for bytes that come in pieces, between which a secret may be split."""
    held, longest = b"", _LONGEST_SPELLING * max(map(len, secrets), default=0)
    for chunk in chunks:
        held = in_bytes(held + chunk, secrets)
        if len(held) > longest:
            yield held[: len(held) - longest]
            held = held[len(held) - longest :]
    if held:
        yield held


def in_json(text: str, secrets: Mapping[str, str]) -> str:
    """Redact JSON text. It stays valid, and only the strings and numbers that hold a secret are spelled anew."""
    if not any(_may_hold(text, secret) for secret in secrets):
        return text
    import re

    def clean(token: re.Match[str]) -> str:
        value = value_at(token[0], 0)[0]
        cleaned = in_text(value, secrets)
        return token[0] if cleaned == value else quote(cleaned).encode(errors="backslashreplace").decode()

    return re.sub(r'"(?:[^"\\]++|\\.)*+"|-?[0-9][0-9.eE+-]*', clean, text)


def marker_in(text: str) -> str:
    """The first marker in a text, or nothing."""
    start = text.find("[REDACTED:")
    return shortened(text[start : start + 100].partition("]")[0], 80) + "]" if start >= 0 else ""


def first_named(text: str, secrets: Mapping[str, str]) -> str | None:
    """The name of a secret that JSON text holds."""
    return next((name for secret, name in secrets.items() if in_json(text, {secret: name}) != text), None)


def _may_hold(text: str, secret: str) -> bool:
    """A quick test that spares most texts the import of `re`. Any character has a \\u escape, but few a shorter one."""
    if secret in text:
        return True
    if "%" in text or " " in secret:
        unreserved = "".join(c if c.isascii() and c.isalnum() else " " for c in secret)
        if max(unreserved.split(" "), key=len) in text or any(f"%{n}" in text for n in "34567"):
            return True
    if "\\" not in text:
        return False
    plain = max("".join(c if c.isascii() and c not in _SHORT_ESCAPES else "\n" for c in secret).split("\n"), key=len)
    return plain in text or "\\u00" in text


def _spellings(secret: str) -> re.Pattern[str]:
    import re

    if secret in _compiled:
        return _compiled[secret]

    def spelled(mark: str) -> str:
        digits = mark.encode("utf-16-be", "surrogatepass").hex()
        coded = "".join(f"{_BACKSLASHES}u(?i:{digits[n : n + 4]})" for n in range(0, len(digits), 4))
        short = [_BACKSLASHES + _SHORT_ESCAPES[mark]] if mark in _SHORT_ESCAPES else []
        # As in a URL or a form, and in a URL within a URL.
        percent = "".join(f"%(?:25)?(?i:{byte:02x})" for byte in mark.encode(errors="surrogatepass"))
        percent += r"|\+" * (mark == " ")
        return f"(?:{'|'.join([coded, *short, percent, re.escape(mark)])})"

    if len(_compiled) >= _MAX_COMPILED:
        _compiled.clear()
    return _compiled.setdefault(secret, re.compile("".join(map(spelled, secret))))


def without_url_passwords(message: str) -> str:
    """Hide the password of a PostgreSQL URL, whole or cut short. A usage error may quote one that was misplaced."""
    import re

    message = re.sub(rf"(postgres(?:ql)?:/+[^\s:/@]*:)(?:\S*(?=@)|\S*(?={re.escape(CUT_MARK)}))", r"\1…", message)
    return re.sub(r"([?&]password=)[^\s&]+", r"\1…", message)


def passwords_in(url: str) -> set[str]:
    """The passwords in a PostgreSQL URL, both as they are spelled there and with their escapes decoded."""
    from urllib.parse import unquote

    rest = url.partition("://")[2]
    # For libpq, a ? before the @ is part of the password.
    user, query = rest.partition("/")[0].rpartition("@")[0], rest.partition("?")[2]
    spelled = [user.partition(":")[2]]
    spelled += [part.removeprefix("password=") for part in query.split("&") if part.startswith("password=")]
    return {*spelled, *map(unquote, spelled)} - {""}


def is_secret_name(name: str) -> bool:
    """Whether the name of a variable, an attribute or an option says that its value is a credential."""
    spaced, before = "", ""
    for char in name:
        is_new_word = char.isupper() and before.islower()
        spaced += (" " if is_new_word else "") + (char.lower() if char.isalpha() else " ")
        before = char
    words = spaced.split()
    if len(words) > 1 and words[-1] == "key":  # but not an idempotency key, a cache key or a sort key
        return words[-2] in _KINDS_OF_KEY or not _SECRET_WORDS.isdisjoint(words)
    if len(words) > 1 and words[-1] == "pwd":  # PWD alone is the folder
        return True
    # Only the last word says what a thing is: a token's count or a password's file is no secret.
    return bool(words) and (words[-1] in _SECRET_WORDS or words[-1].endswith(("password", "apikey")))
