"""The credentials in an HTTP request or response, which are neither stored nor compared."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING
from urllib.parse import unquote

from activegraph_cli.jsontext import Pairs
from activegraph_cli.redaction import MARKER_WORD, in_text
from activegraph_cli.redaction.names import is_token_of_a_thing, may_be_key, names_a_secret
from activegraph_cli.steps.credentials import digest_of

if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator, Mapping


_SIGNATURE = re.compile(r"(?:x-amz-|x-goog-|oauth_)?signature|sig|client_assertion")
# What is signed with it, and is new each time: by AWS, Google Cloud, Azure and OAuth 1.
_WITH_A_SIGNATURE = re.compile(
    r"x-(?:amz|goog)-(?:algorithm|credential|date|expires|signedheaders)|(?:awsaccesskey|googleaccess|key-pair-)id"
    r"|expires|timestamp|nonce|s[et]|sk[et]|oauth_(?:nonce|timestamp|consumer_key)"
)
# These say where a list goes on.
_OF_PAGES = re.compile(r".*(?:pagination|paging|offset|after|before|start|resumption|scroll|skip|delta)_?token")
# Any other token may be what a request is about, as in /verify?token=….
_OF_ACCESS = re.compile(r"(?:id|.*(?:access|api|auth|bearer|private|refresh|security|session|csrf|xsrf))_?token")
_OF_A_LOGIN = ("apikey", "api_key", "client_secret", "clientsecret", "secret_key", "access_key")
_PASSWORD = re.compile(
    r"(?:.*(?:password|passwd|passphrase|pwd)|(?:user_?|login_?|new_?|old_?)?(?:pass|pw))"
    r"(?:_?(?:confirm|confirmation|again|repeat|[12]))?"
)
_IN_A_URL = re.compile(r"[?&#]([\w.-]+)=([^&#\s<>\"]+)")
_FIELD = re.compile(
    rb'(?P<head>form-data; *name="?(?P<name>[^";\r\n]+)"?\r\n(?:[^\r\n]+\r\n)*\r\n)(?P<value>.*?)(?=\r\n--boundary)',
    re.DOTALL,
)
_NOT_IN_A_NAME = re.compile(r"[^A-Za-z0-9_.-]")


def is_credential_header(name: str) -> bool:
    return names_a_secret(name) and not (_is_of_a_thing(name) or name.lower().startswith("access-control-"))


def _is_of_a_thing(name: str) -> bool:
    """Whether it names a token such as a page's."""
    name = name.lower().replace("-", "_")
    return is_token_of_a_thing(name) or bool(_OF_PAGES.fullmatch(name))


def _plain(name: str) -> str:
    """A field's own name, as `password` is that of `user[password]`."""
    return name.lower().replace("-", "_").rstrip("]").rpartition("[")[2]


def is_access_token(name: str) -> bool:
    return bool(_OF_ACCESS.fullmatch(_plain(name)))


def is_password(name: str, value: str) -> bool:
    is_folder = _plain(name) == "pwd" and value.startswith("/")
    return bool(_PASSWORD.fullmatch(_plain(name))) and not is_folder


def _is_login(name: str, value: str) -> bool:
    """Whether a field of this name is a credential wherever it stands."""
    return is_access_token(name) or is_password(name, value) or _plain(name).endswith(_OF_A_LOGIN)


def _is_signature(name: str, value: str) -> bool:
    return bool(_SIGNATURE.fullmatch(name.lower())) and not any(map(str.isspace, value))  # as a letter's has


def _is_credential_parameter(name: str, value: str) -> bool:
    return _is_login(name, value) or _is_signature(name, value)


def may_be_credential(name: str, value: str) -> bool:
    return not _is_of_a_thing(name) and (names_a_secret(name) or may_be_key(name, value))


def secrets_sent(headers: Mapping[str, str], parameters: Iterable[tuple[str, str]]) -> dict[str, str]:
    """The credentials that a request carries, each with the name for its marker, since a server may repeat one."""
    found = {}
    for name, value in parameters:
        if _is_credential_parameter(name, value):
            found[value] = name
        else:  # it may be a URL to come back to
            found |= {inner_value: inner for inner, inner_value in credentials_in_url(value)}
    for name, value in headers.items():
        if name == "cookie":
            cookies = (cookie.strip().partition("=") for cookie in value.split(";"))
            found |= {text: f"cookie-{key}" for key, _, text in cookies if any(map(str.isdigit, text))}
        elif may_be_credential(name, value) and not name.startswith("access-control-"):
            found[value.rpartition(" ")[2]] = name
    usable = ((value, name) for value, name in found.items() if value and MARKER_WORD not in value)
    return {value: _NOT_IN_A_NAME.sub("_", name)[:100] for value, name in usable}


def without_credentials(parameters: list[tuple[str, str]], secrets: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """The parameters of a query or a form that identify it. One that may be a credential, or may not, is a digest."""
    is_signed = any(_is_signature(name, value) for name, value in parameters)
    for name, value in parameters:
        if _is_credential_parameter(name, value) or (is_signed and _WITH_A_SIGNATURE.fullmatch(name.lower())):
            continue
        is_doubtful = may_be_credential(name, value) and MARKER_WORD not in in_text(value, secrets)
        yield name, digest_of(value) if is_doubtful else value


def credentials_in_url(text: str) -> list[tuple[str, str]]:
    """The credentials in the query or the fragment of each URL in a text."""
    parameters = ((name, unquote(value)) for name, value in _IN_A_URL.findall(text))
    return [(name, value) for name, value in parameters if _is_credential_parameter(name, value)]


def json_without_logins(value: object, logins: list[tuple[str, str]]) -> object:
    """Parsed JSON without the members that are credentials, at any depth. Those are added to `logins`."""
    if isinstance(value, list):
        return [json_without_logins(item, logins) for item in value]
    if not isinstance(value, Pairs):
        return value
    kept = []
    for name, member in value:
        if isinstance(member, str) and _is_login(name, member):
            logins.append((name, str(member)))
        else:
            kept.append((name, json_without_logins(member, logins)))
    return Pairs(kept)


def parts_without_logins(content: bytes, logins: list[tuple[str, str]]) -> bytes:
    """The same for a multipart body with its boundary fixed, in which such a field is left empty."""

    def emptied(part: re.Match[bytes]) -> bytes:
        name, value = part["name"].decode(errors="replace"), part["value"].decode(errors="replace")
        if not _is_login(name, value):
            return part[0]
        logins.append((name, value))
        return part["head"]

    return _FIELD.sub(emptied, content)
