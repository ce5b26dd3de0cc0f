"""The names that say "secret": of variables, attributes, options and headers."""

from __future__ import annotations

FINDABLE = "12 characters, or 8 with both a letter and a digit"
_SECRET_WORDS = frozenset(
    "token secret password passwd pass passphrase credential credentials auth authorization cookie bearer jwt dsn pat".split()  # noqa: SIM905, E501
)
_KINDS_OF_KEY = ("api", "access", "private", "signing", "encryption", "license", "master", "service", "subscription")
_KEYS_OF_THINGS = ("idem", "cache", "sort", "partition", "primary", "object", "issue")
_TOKENS_OF_THINGS = tuple(
    thing + token
    for thing in "page next cursor continuation sync resume card payment device push invite reset idempotency".split()  # noqa: SIM905
    for token in ("token", "_token")
)
# A variable's name with one of these words says something about a secret, or names a key that is none.
_ABOUT_A_SECRET = frozenset(
    "file path dir url uri endpoint id name arn type count public publishable gpg job run task step s3".split()  # noqa: SIM905
)
_CREDENTIAL_FIELDS = ("authorization", "cookie", "key", "apikey", "token", "secret", "password", "signature", "sig")
_HINTS = (
    "KEY",
    "TOKEN",
    "SECRET",
    "PASS",
    "_PWD",
    "AUTH",
    "CREDENTIAL",
    "COOKIE",
    "BEARER",
    "JWT",
    "DSN",
    "PAT=",
    "PAT_",
    "HEADERS",
)
_FILE_ENDINGS = (".json", ".pem", ".key", ".p12", ".txt", ".yaml", ".yml", ".toml", ".sock")
_SHORTEST_KEY_CHARS = 16


def is_findable(secret: str) -> bool:
    """Whether a secret is long enough to be looked for. A shorter one would turn up in ordinary text."""
    return len(secret) >= 12 or (len(secret) >= 8 and any(map(str.isdigit, secret)) and any(map(str.isalpha, secret)))


def is_secret_name(name: str) -> bool:
    """Whether the name of a variable, an attribute or an option says that its value is a credential."""
    words = _words_of(name)
    if len(words) > 1 and words[-1] == "key":  # but not an idempotency key, a cache key or a sort key
        return words[-2] in _KINDS_OF_KEY or not _SECRET_WORDS.isdisjoint(words)
    if len(words) > 1 and words[-1] == "pwd":  # PWD alone is the folder
        return True
    # Only the last word says what a thing is: a token's count or a password's file is no secret.
    return bool(words) and (words[-1] in _SECRET_WORDS or words[-1].endswith(("password", "apikey")))


def is_token_of_a_thing(name: str) -> bool:
    """Whether it is a token such as a page's, which says what a call is about."""
    return name.lower().endswith(_TOKENS_OF_THINGS)


def names_a_secret(name: str) -> bool:
    """Whether the strings under this attribute, variable or key are credentials."""
    if len(name) >= 100 or is_token_of_a_thing(name):
        return False
    return is_secret_name(name) or name.lower().endswith(("api_keys", "secrets", "cookies"))


def may_be_key(name: str, text: str) -> bool:
    """Whether a value may be a credential, and may also be what a call is about.

    That is a long word under a name such as `key` or `stripe_key`, and any value of one such as `page_token`.
    """
    if name.endswith(("oken", "OKEN")):
        return not names_a_secret(name) and is_secret_name(name)
    if not (name.endswith(("ey", "EY", "eys")) and (lower := name.lower()).endswith(("key", "keys"))):
        return False
    return not any(thing in lower for thing in _KEYS_OF_THINGS) and is_long_word(text)


def is_credential_field(name: str) -> bool:
    """Whether an HTTP header or a query's parameter of this name carries a credential."""
    return name.lower().replace("_", "-").rpartition("-")[2] in _CREDENTIAL_FIELDS


def with_hints(names: list[str]) -> set[str]:
    """Those that may say "secret". Every process asks this of its variables, so all names are searched at once."""
    found, text = set(), f"{'='.join(names)}=".upper()
    for hint in _HINTS:
        at = -1
        while (at := text.find(hint, at + 1)) >= 0:
            found.add(names[text.count("=", 0, at) % len(names)])
    return found


def is_secret_variable(name: str, value: str) -> bool:
    """Whether a variable's name says that it is a secret, and its value is no path."""
    if names_a_secret(name):
        return not _is_path(value)
    words = _words_of(name)
    if not is_long_word(value.replace("/", "").replace(".", "")) or not _ABOUT_A_SECRET.isdisjoint(words):
        return False
    # As STRIPE_KEY, SECRET_KEY_BASE and NPMTOKEN do.
    has_word = any(word.endswith(("token", "secret", "password")) for word in words) or "apikey" in "".join(words)
    return (has_word or may_be_key(name, value)) and not (is_token_of_a_thing(name) or _is_path(value))


def _is_path(value: str) -> bool:
    if value.startswith("/"):  # as one in 64 keys in base64 does too
        import os

        return os.path.exists("/" + value.split("/")[1]) or value.endswith(_FILE_ENDINGS)
    return value.startswith(("./", "../", "~/")) or (value.endswith(_FILE_ENDINGS) and " " not in value)


def is_long_word(text: str) -> bool:
    if len(text) < _SHORTEST_KEY_CHARS or not any(map(str.isdecimal, text)):
        return False
    return text.replace("_", "").replace("-", "").replace("+", "").replace("=", "").isalnum()


def _words_of(name: str) -> list[str]:
    spaced, before = "", ""
    for char in name:
        is_new_word = char.isupper() and before.islower()
        spaced += (" " if is_new_word else "") + (char.lower() if char.isalpha() else " ")
        before = char
    return spaced.split()


def is_guessable(name: str, secret: str) -> bool:
    """Whether a person may have chosen a secret, so that it could be guessed from its digest."""
    return len(secret) < _SHORTEST_KEY_CHARS or "pass" in name.lower() or "pwd" in name.lower()
