"""The credentials in an HTTP request or response, which are neither stored nor compared."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from activegraph_cli.redaction import MARKER_WORD, in_text
from activegraph_cli.redaction.markers import lost_in
from activegraph_cli.redaction.names import is_token_of_a_thing, may_be_key, names_a_secret
from activegraph_cli.steps.credentials import digest_of

if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator, Mapping

    from activegraph_cli.gateway.client import Client
    from activegraph_cli.steps.call import Call

_SIGNATURE = re.compile(r"(?:x-amz-|x-goog-|oauth_)?signature|sig|client_assertion")
# What is signed with it, and is new each time: by AWS, Google Cloud, Azure and OAuth 1.
_WITH_A_SIGNATURE = re.compile(
    r"x-(?:amz|goog)-(?:algorithm|credential|date|expires|signedheaders)|(?:awsaccesskey|googleaccess|key-pair-)id"
    r"|expires|timestamp|nonce|s[et]|sk[et]|oauth_(?:nonce|timestamp|consumer_key)"
)
# These say where a list goes on.
_OF_PAGES = re.compile(r".*(?:pagination|paging|offset|after|before|start|resumption|scroll|skip|delta)_?token")
# Any other token may be what a request is about, as in /verify?token=….
_OF_ACCESS = re.compile(r".*(?:access|api|auth|bearer|id|private|refresh|security|session|csrf|xsrf)_?token")
_NOT_IN_A_NAME = re.compile(r"[^A-Za-z0-9_.-]")


def is_credential_header(name: str) -> bool:
    return names_a_secret(name) and not (_is_of_a_thing(name) or name.lower().startswith("access-control-"))


def _is_of_a_thing(name: str) -> bool:
    """Whether it names a token such as a page's."""
    name = name.lower().replace("-", "_")
    return is_token_of_a_thing(name) or bool(_OF_PAGES.fullmatch(name))


def _is_credential_parameter(name: str) -> bool:
    plain = name.lower().replace("-", "_")
    if plain.endswith("token"):
        return bool(_OF_ACCESS.fullmatch(plain))
    return bool(_SIGNATURE.fullmatch(name.lower())) or (names_a_secret(name) and plain not in ("pass", "pat"))


def _may_be_credential(name: str, value: str) -> bool:
    return not _is_of_a_thing(name) and (names_a_secret(name) or may_be_key(name, value))


def secrets_sent(headers: Mapping[str, str], parameters: Iterable[tuple[str, str]]) -> dict[str, str]:
    """The credentials that a request carries, each with the name for its marker, since a server may repeat one."""
    found = {value: name for name, value in parameters if _is_credential_parameter(name)}
    for name, value in headers.items():
        if name == "cookie":
            cookies = (cookie.strip().partition("=") for cookie in value.split(";"))
            found |= {text: f"cookie-{key}" for key, _, text in cookies if any(map(str.isdigit, text))}
        elif _may_be_credential(name, value) and not name.startswith("access-control-"):
            found[value.rpartition(" ")[2]] = name
    usable = ((value, name) for value, name in found.items() if value and MARKER_WORD not in value)
    return {value: _NOT_IN_A_NAME.sub("_", name)[:100] for value, name in usable}


def without_credentials(parameters: list[tuple[str, str]], secrets: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """The parameters of a query or a form that identify it. One that may be a credential, or may not, is a digest."""
    is_signed = any(_SIGNATURE.fullmatch(name.lower()) for name, _ in parameters)
    for name, value in parameters:
        if _is_credential_parameter(name) or (is_signed and _WITH_A_SIGNATURE.fullmatch(name.lower())):
            continue
        is_doubtful = _may_be_credential(name, value) and MARKER_WORD not in in_text(value, secrets)
        yield name, digest_of(value) if is_doubtful else value


def note_lost_markers(call: Call, client: Client, body: str) -> None:
    """Tell a call of the lost markers that it would send, since not all that is sent is in its request's fields."""
    for sent in (body, client.path, client.query, *client.headers.values()):
        if MARKER_WORD in sent and (lost := lost_in(sent)):
            call.came_with.add(lost)
