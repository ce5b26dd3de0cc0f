"""Finding the secrets that are known by their shape, or by what stands before them.

Every event passes through here, so it does without `re`, which is slow both to import and to search with. The work is
done on the text as ASCII, with ? for any other character.

A shape is named by its kind and a digest, so that two tokens are told apart. A password could be guessed from its
digest, and so is named by that of its user.
"""

from __future__ import annotations

from activegraph_cli.hashing import sha3
from activegraph_cli.redaction.names import is_findable, is_guessable, is_secret_variable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import TypeAlias

    # Where a secret starts and ends, and the name for its marker.
    Span: TypeAlias = tuple[int, int, str]

TOKEN, PASSWORD = "TOKEN_", "PASSWORD_"
# Nothing longer is a shape, so that a stream need hold back no more.
MAX_CHARS = 16 << 10
_DIGEST_CHARS = 10
# No ordinary word begins with one of these.
_SURE_PREFIXES = tuple(
    b"ghp_ gho_ ghs_ ghu_ ghr_ github_pat_ glpat- xoxb- xoxp- xoxa- xoxr- xoxs- xoxe- xapp- sk-ant- sk-proj- sk-or- "
    b"sk-svcacct- sk-admin- sk_live_ sk_test_ rk_live_ rk_test_ whsec_ pypi-AgE dckr_pat_ dop_v1_ shpat_ lin_api_ "
    b"GOCSPX- ya29.".split()
)
# Ordinary words do begin with these, so what follows must look random.
_LIKELY_PREFIXES = (
    b"sk-",
    b"sk_",
    b"rk_",
    b"hf_",
    b"gsk_",
    b"xai-",
    b"npm_",
    b"pplx-",
    b"tvly-",
    b"r8_",
    b"ntn_",
    b"hvs.",
)
_FIXED_LENGTHS = {b"AKIA": 20, b"ASIA": 20, b"AIza": 39}
_JWT, _SENDGRID = b"eyJ", b"SG."
_PREFIXES = [(each, each.decode()) for each in (*_SURE_PREFIXES, *_LIKELY_PREFIXES, *_FIXED_LENGTHS, _JWT, _SENDGRID)]
_ASSIGNED = (b"KEY=", b"TOKEN=", b"SECRET=", b"PASSWORD=")
_SCHEMES = (b"bearer", b"basic", b"token", b"bot", b"apikey", b"api-key", b"key", b"negotiate")
_EXAMPLE_PASSWORDS = (b"password", b"passwd", b"pass", b"pwd", b"pw")

_DIGITS, _UPPER = b"0123456789", b"ABCDEFGHIJKLMNOPQRSTUVWXYZ"
_ALNUM = _DIGITS + _UPPER + _UPPER.lower()
_WORD = _ALNUM + b"_-"
_TOKEN68 = _WORD + b".~+/="
_IN_PASSWORD = _TOKEN68 + b"!$%&*()^:;@?#|"
_AS_CLASSES = bytes(97 if byte in _WORD or byte == 46 else 32 for byte in range(256))
_AS_PARTS = bytes.maketrans(b"_-.=~:|%", b" " * 8)
_SHORTEST_TOKEN = b"a" * 20


def shapes_in(text: str) -> list[Span]:
    """The secrets in a text. They may overlap."""
    found: list[Span] = []
    data = text.encode("ascii", "replace")
    if (classes := data.translate(_AS_CLASSES)).find(_SHORTEST_TOKEN) >= 0:
        found += _tokens(data, classes)
    # A search for one character is many times quicker than one for a word.
    if "/" in text:
        if "@" in text or "=" in text:
            found += url_passwords(data)
        if "hooks" in text:
            found += _webhooks(data)
    if "=" in text:
        found += _assigned(data)
    if "K" in text and "PRIVATE KEY" in text:
        found += _private_keys(data)
    if ("z" in text and "uthorization" in text) or ("Z" in text and "AUTHORIZATION" in text):
        found += _headers(data, b"authorization")
    if "-" in text and ("pi-key" in text or "pi-Key" in text or "API-K" in text):
        found += _headers(data, b"api-key")
    for scheme in ("Bearer ", "Basic ") if "B" in text else ():
        if scheme in text:
            for at in _places(data, scheme.encode()):
                found += _credential(data, at + len(scheme), scheme.lower().strip().encode(), is_in_header=False)
    return found


def digest_of(data: bytes) -> str:
    return sha3(data).hex()[:_DIGEST_CHARS]


def is_digest_name(name: str) -> bool:
    """Whether it is the name of a shape."""
    kind, _, digest = name.partition("_")
    return f"{kind}_" in (TOKEN, PASSWORD) and len(digest) == _DIGEST_CHARS and not digest.strip("0123456789abcdef")


def url_passwords(data: bytes) -> Iterator[Span]:
    for slashes in (b"://", b":\\/\\/") if b"@" in data else ():
        for at in _places(data, slashes):
            start = at + len(slashes)
            login, _, host = _run(data, start, _IN_PASSWORD.replace(b"/", b""), 1000).rpartition(b"@")
            user, _, password = login.partition(b":")
            # In host:8080?to=a@b there is no password.
            is_port = password.lstrip(_DIGITS)[:1] in (b"?", b"#", b";") and password[:1].isdigit() and b"=" in password
            if not (is_port or b"=" in user or password == user or _is_example(password)):
                yield start + len(user) + 1, start + len(login), PASSWORD + digest_of(user + b"@" + host.split(b":")[0])
    for at in _places(data, b"password="):
        start = at + len(b"password=")
        if data[at - 1 : at] in (b"?", b"&") and not _is_example(password := _run(data, start, _TOKEN68 + b"%!*@")):
            yield start, start + len(password), PASSWORD + digest_of(b"")


def _is_example(password: bytes) -> bool:
    """Whether it is nothing, or only stands for a password, as in a manual or a template."""
    is_variable = password[:1] == b"$" and (password[1:2] == b"(" or password[1:].replace(b"_", b"").isalpha())
    if is_variable or (password[:1] == b"%" and password[1:3].strip(_DIGITS + b"ABCDEFabcdef")):
        return True
    return not password.strip(b"*xX.?") or password.lower().removeprefix(b"your").lstrip(b"_-") in _EXAMPLE_PASSWORDS


def _tokens(data: bytes, classes: bytes) -> Iterator[Span]:
    # Only the long words are searched for each prefix, and they are a small part of most texts.
    words, end = [], 0
    while (start := classes.find(_SHORTEST_TOKEN, end)) >= 0:
        end = classes.find(b" ", start) % (len(data) + 1)
        words.append(data[start:end])
    joined = b" ".join(words).decode()
    for prefix, spelled in (
        _PREFIXES if joined.strip("0123456789abcdef- ") else ()
    ):  # many texts have only hashes and UUIDs
        if spelled in joined:
            for at in _places(data, prefix):
                if _starts_a_word(data, at) and (token := _token_at(data, at, prefix)):
                    yield at, at + len(token), TOKEN + digest_of(token)


def _starts_a_word(data: bytes, at: int) -> bool:
    """Whether no letter comes before, other than the end of an escape such as \\n, %3D or a terminal's colour."""
    before = data[max(at - 16, 0) : at]
    if not before[-1:].isalnum() or before[-2:-1] == b"\\" or before[-3:-2] == b"%" or before[-6:-4] == b"\\u":
        return True
    return before.endswith(b"m") and before[:-1].rstrip(_DIGITS + b";").endswith(b"[")


def _token_at(data: bytes, at: int, prefix: bytes) -> bytes:
    if prefix in (_JWT, _SENDGRID):
        parts = _run(data, at, _WORD + b".").split(b".")
        if len(parts) < 3 or min(len(parts[1]), len(parts[2])) < 8 or (prefix == _JWT and len(parts[0]) < 10):
            return b""
        return b".".join(parts[:3]) if prefix == _JWT or _is_random(parts[2]) else b""
    rest = _run(data, at + len(prefix), _WORD)
    if prefix in _FIXED_LENGTHS:
        is_token = len(prefix + rest) == _FIXED_LENGTHS[prefix] and (
            prefix == b"AIza" or not rest.strip(_UPPER + _DIGITS)
        )
    elif prefix in _SURE_PREFIXES:
        is_token = len(rest) >= 16 and (_has_digit(rest) or _is_random(rest) or (rest.isalpha() and len(set(rest)) > 1))
    else:
        is_token = _is_random(rest)
    return prefix + rest if is_token else b""


def _is_random(word: bytes) -> bool:
    """Whether a word has a long stretch with several digits, or with more capitals than a name has."""
    for part in word.translate(_AS_PARTS, b"+/").split():
        digits, capitals = (len(part) - len(part.translate(None, kind)) for kind in (_DIGITS, _UPPER))
        if len(part) >= 16 and (2 < digits < len(part) or 0.3 < capitals / len(part) < 0.8):
            return True
    return len(word) >= 20 and len(word) - len(word.translate(None, _DIGITS)) >= 8


def _has_digit(word: bytes) -> bool:
    return len(word.translate(None, _DIGITS)) < len(word)


def _headers(data: bytes, name: bytes) -> Iterator[Span]:
    """The credential of a header, in any of the ways in which HTTP, JSON and programs write one."""
    for at in _places(data.lower(), name):
        between = _run(data, at + len(name), b"\\\"':=,[] \t>", 40)
        if between.strip(b" \t\\"):
            start = at + len(name) + len(between)
            if (word := _run(data, start, _TOKEN68)).lower() in _SCHEMES:
                yield from _credential(data, start + len(word) + 1, word.lower(), is_in_header=True)
            elif _is_random(word):
                yield start, start + len(word), TOKEN + digest_of(word)


def _credential(data: bytes, start: int, scheme: bytes, is_in_header: bool) -> Iterator[Span]:
    word = _run(data, start, _TOKEN68 + b":|%").rstrip(b".:") if data[start - 1 : start] == b" " else b""
    if scheme == b"basic":
        user, colon, _ = _decoded(word).partition(b":")
        if colon or (is_in_header and _is_random(word)):
            yield start, start + len(word), PASSWORD + digest_of(user)
    elif _is_random(word) or (len(word) >= 12 and _has_digit(word)) or (is_in_header and _may_be_credential(word)):
        yield start, start + len(word), TOKEN + digest_of(word)


def _may_be_credential(word: bytes) -> bool:
    """Whether it is neither a word of a sentence nor a placeholder such as YOUR_TOKEN."""
    if len(word) < 8 or word.lower().startswith((b"your", b"%", b"xxx")):
        return False
    return _has_digit(word) or (len(word) >= 15 and not word.isupper())


def _decoded(word: bytes) -> bytes:
    """What a word stands for in base64, if that is text."""
    from binascii import a2b_base64

    try:
        plain = a2b_base64(word + b"==") if len(word) >= 8 and not word.strip(_ALNUM + b"+/=") else b""
        return plain if plain.decode().strip().isprintable() else b""
    except ValueError:
        return b""


def _assigned(data: bytes) -> Iterator[Span]:
    """The values in lines such as DB_PASSWORD=…, as a file of variables has them."""
    for ending in _ASSIGNED:
        for at in _places(data, ending):
            before = data[max(at - 64, 0) : at]
            name = (before[len(before.rstrip(_UPPER + _DIGITS + b"_")) :] + ending[:-1]).decode()
            quotes = _run(data, at + len(ending), b"\\\"'", 10)
            start = at + len(ending) + len(quotes)
            value = _run(data, start, _TOKEN68 + b"!@#%^*")
            end, text = start + len(value), value.decode()
            if quotes.endswith(b"\\") or data[end : end + 1] in (b"(", b"[", b":", b"$", b"{"):
                continue
            if is_findable(text) and _is_literal(value) and is_secret_variable(name, text):
                yield (
                    start,
                    end,
                    PASSWORD + digest_of(name.encode()) if is_guessable(name, text) else TOKEN + digest_of(value),
                )


def _is_literal(value: bytes) -> bool:
    """Whether a value is neither a program's variable nor a placeholder."""
    if any(word in value.lower() for word in (b"your", b"xxx", b"...", b"***", b"example", b"-here")):
        return False
    return _has_digit(value) or not (value.isupper() or b"_" in value or b"." in value)


def _webhooks(data: bytes) -> Iterator[Span]:
    for before in (b"hooks.slack.com/", b"discord.com/api/webhooks/", b"discordapp.com/api/webhooks/"):
        for at in _places(data, before):
            if len(path := _run(data, at + len(before), _WORD + b"/")) >= 20 and _has_digit(path):
                yield at + len(before), at + len(before) + len(path), TOKEN + digest_of(path)


def _private_keys(data: bytes) -> Iterator[Span]:
    """The lines after BEGIN, up to END or as far as they go."""
    for heading in (b"PRIVATE KEY-----", b"PRIVATE KEY BLOCK-----"):
        for at in _places(data, heading):
            if b"BEGIN" not in data[max(at - 30, 0) : at].rpartition(b"-----")[2]:
                continue
            start = at + len(heading)
            body = _run(data, start, _ALNUM + b"+/=\\\r\n\t :,-").partition(b"-----")[0]
            # Escaped line ends become spaces of the same length.
            spaced = body.replace(b"\\n", b"  ").replace(b"\\r", b"  ").replace(b"\\", b" ")
            words = spaced.split()
            lines = [n for n, word in enumerate(words) if len(word) >= 16 and _is_random(word)]
            if lines and lines[0] < 12:
                if not data.startswith(b"-----END", start + len(body)):  # what follows a key that is cut is not of it
                    words = words[: next(n for n in range(lines[0], len(words) + 1) if n not in lines)]
                end = spaced.rindex(words[-1]) + len(words[-1])
                yield start + spaced.index(words[0]), start + end, TOKEN + digest_of(b"".join(words))


def _places(data: bytes, needle: bytes) -> Iterator[int]:
    at = -1
    while (at := data.find(needle, at + 1)) >= 0:
        yield at


def _run(data: bytes, start: int, allowed: bytes, most: int = MAX_CHARS) -> bytes:
    """The allowed characters from `start` on."""
    piece = data[start : start + min(most, 128)]
    if not piece.lstrip(allowed):
        piece = data[start : start + most]
    return piece[: len(piece) - len(piece.lstrip(allowed))]
