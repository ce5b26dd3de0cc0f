"""The credentials in an HTTP request or response, which are neither stored nor compared."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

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
_OF_A_LOGIN = ("password", "passwd", "apikey", "api_key", "client_secret", "clientsecret", "secret_key", "access_key")
_NOT_IN_A_NAME = re.compile(r"[^A-Za-z0-9_.-]")


def is_credential_header(name: str) -> bool:
    return names_a_secret(name) and not (_is_of_a_thing(name) or name.lower().startswith("access-control-"))


def _is_of_a_thing(name: str) -> bool:
    """Whether it names a token such as a page's."""
    name = name.lower().replace("-", "_")
    return is_token_of_a_thing(name) or bool(_OF_PAGES.fullmatch(name))


def _is_login(name: str) -> bool:
    """Whether a field of this name is a credential wherever it stands."""
    plain = name.lower().replace("-", "_")
    return bool(_OF_ACCESS.fullmatch(plain)) or plain.endswith(_OF_A_LOGIN)


def _is_signature(name: str, value: str) -> bool:
    return bool(_SIGNATURE.fullmatch(name.lower())) and not any(map(str.isspace, value))  # as a letter's has


def _is_credential_parameter(name: str, value: str) -> bool:
    return _is_login(name) or _is_signature(name, value)


def may_be_credential(name: str, value: str) -> bool:
    return not _is_of_a_thing(name) and (names_a_secret(name) or may_be_key(name, value))


def secrets_sent(headers: Mapping[str, str], parameters: Iterable[tuple[str, str]]) -> dict[str, str]:
    """The credentials that a request carries, each with the name for its marker, since a server may repeat one."""
    found = {value: name for name, value in parameters if _is_credential_parameter(name, value)}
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


def logins_in(body: object) -> list[tuple[str, str]]:
    """The members of a JSON body that are credentials. What lies deeper is data."""
    members = body if isinstance(body, Pairs) else []
    return [(name, value) for name, value in members if type(value) is str and _is_login(name)]
