"""Logins: the requests that get a credential, which a resume has only if it makes them again."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from activegraph_cli.errors import DivergedError
from activegraph_cli.gateway.credentials import is_password
from activegraph_cli.gateway.issued import cookie_name
from activegraph_cli.jsontext import Pairs
from activegraph_cli.log.calls import READING_METHODS
from activegraph_cli.redaction import lost_among
from activegraph_cli.redaction.markers import name_of
from activegraph_cli.redaction.shapes import is_digest_name
from activegraph_cli.steps.stale import GRANT, NAMED, READ

if TYPE_CHECKING:
    from activegraph_cli.gateway.client import Client
    from activegraph_cli.gateway.issued import Issued
    from activegraph_cli.steps.call import Call

_TO_LOG_IN = re.compile(
    r".*(?:\b|_)(?:log[-_]?[io]n|sign[-_]?in|authenticate|(?<=/)(?:access_?)?token)(?:\.\w+)?/?", re.I
)
# Without a password, these may as well make a payment or start a job.
_WITH_A_PASSWORD = re.compile(r".*\b(?:auth|sessions?|tokens|signinwithpassword)(?:\.\w+)?/?", re.I)
# Any other grant may use up a code or a refresh token.
_HARMLESS_GRANTS = (("grant_type", "client_credentials"), ("grant_type", "password"))


class Login:
    """What shows whether a request is one. It `is_named` if its path or its grant says so.

    A credential in the answer is not enough, since a server may set a cookie on its answer to a payment too.
    """

    def __init__(self, client: Client, path: str, parameters: list[tuple[str, str]], body: object) -> None:
        self._client = client
        members = [*parameters, *(body if isinstance(body, Pairs) else ())]
        self._is_grant = any(grant in members for grant in _HARMLESS_GRANTS)
        has_password = any(is_password(name, value) for name, value in parameters)
        has_path = _TO_LOG_IN.fullmatch(path) or (has_password and _WITH_A_PASSWORD.fullmatch(path))
        self.is_named = client.method in ("GET", "POST") and bool(self._is_grant or has_path)

    def kind(self, issued: Issued) -> str:
        """The field `login` of an answer that has issued this, or nothing if it is to have none."""
        if self.is_named and (issued.has_token or issued.cookies):
            return GRANT if self._is_grant and issued.has_token else NAMED
        sent = set(map(cookie_name, self._client.headers.get("cookie", "").split(";")))
        return READ if self._client.method in READING_METHODS and (issued.has_token or issued.cookies - sent) else ""


def require_no_placeholder(call: Call) -> None:
    """Stop a request that would be sent with a placeholder for an issued credential."""
    if not is_digest_name(name := name_of(lost_among(call.came_with))):
        return
    error = DivergedError(
        f"{call.request.label} was not sent, since it holds [REDACTED:{name}], "
        "which a served answer gave in the place of a cookie or a token that was not stored",
        hint=f"if you have a valid one, export it as {name}",
    )
    error.facts = {"login": True}
    raise call.stop_script(error)
