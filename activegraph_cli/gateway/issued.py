"""The credentials that a server issues in an answer. Each is stored as a marker, and so served as a placeholder."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from activegraph_cli.gateway.credentials import credentials_in_url, is_access_token, is_credential_header
from activegraph_cli.jsontext import JsonError, parse
from activegraph_cli.redaction import MARKER_WORD, in_text
from activegraph_cli.redaction.names import is_findable
from activegraph_cli.redaction.shapes import PASSWORD, TOKEN, digest_of, is_digest_name

if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping

_WITH_A_URL = ("location", "content-location", "link", "refresh")
_MEMBER = re.compile(rb'(?:oken|OKEN|ecret|jwt)"\s*:\s*("[^"\s]{8,16384}")')
_FORM = re.compile(rb"[\w.-]+=\S*\s*")
# Load balancers and bot filters set these on any answer, and a request does as well without them.
_NO_SESSION = re.compile(r"_*cf[_luv].*|aws[ae]lb.*|arraffinity.*|gclb|bigipserver.*|ak_bmsc|bm_s[vz]|_abck", re.I)
# A name, an address or a short id is data, which a script may also have from elsewhere.
_MAY_BE_SESSION = re.compile(r"(?=.*[0-9])[^@\s]{16,}")
_MAX_NAME_BYTES = 64
_MAX_REMEMBERED = 256


class Issued:
    """What one answer issues. `known` are the secrets of its request, and `found` gets the names of the markers.

    `secrets` are the credentials to look for in any text, each with the name for its marker. `cookies` are the names of
    the cookies among them. Where the request `is_to_log_in`, a mere `token` is one too.
    """

    def __init__(self, known: Mapping[str, str], found: set[str], is_to_log_in: bool) -> None:
        self.secrets: dict[str, str] = {}
        self.cookies: set[str] = set()
        self.has_token = False
        self._known = known
        self._found = found
        self._is_to_log_in = is_to_log_in

    def read_body(self, content: bytes) -> None:
        for name, value in _members_in(content):
            plain = name.lower().replace("_", "")
            if is_access_token(name) or plain == "clientsecret" or (self._is_to_log_in and plain in ("token", "jwt")):
                self._note_token(name, value)

    def stored_headers(self, headers: list[tuple[str, str]]) -> list[list[str]]:
        """The headers, with markers. This comes after `read_body`, since they may repeat what that has found."""
        kept = []
        for name, value in headers:
            if name.lower() == "set-cookie":
                if _NO_SESSION.fullmatch(cookie_name(value)):
                    continue
                stored = self._stored_cookie(value)
            elif is_credential_header(name):
                scheme, space, token = value.rpartition(" ")
                self._note_token(name, token)
                stored = scheme + space + self._marker(name, token)
            else:
                stored = value
                for parameter, token in credentials_in_url(value) if name.lower() in _WITH_A_URL else ():
                    self._note_token(parameter, token)
            kept.append((name, stored))
        return [[name, in_text(value, {**self._known, **self.secrets}, self._found)] for name, value in kept]

    def after(self, earlier: Mapping[str, str]) -> dict[str, str]:
        """The latest of the attempt's issued secrets, with its own. Each costs a search of every later request."""
        return dict([*earlier.items(), *self.secrets.items()][-_MAX_REMEMBERED:])

    def _stored_cookie(self, header: str) -> str:
        pair, semicolon, attributes = header.partition(";")
        name, value = cookie_name(header), pair.partition("=")[2].strip().strip('"')
        if "=" not in pair:
            return self._marker("", pair) + semicolon + attributes
        if value and self._is_new(value):
            self.cookies.add(name)
            if _MAY_BE_SESSION.fullmatch(value):
                self.secrets[value] = _name_for(name, value)
        return f"{name}={self._marker(name, value)}{semicolon}{attributes}"

    def _note_token(self, name: str, value: str) -> None:
        if value and self._is_new(value):
            self.has_token = True
            self.secrets[value] = _name_for(name, value)

    def _is_new(self, value: str) -> bool:
        """Whether the script has it only from a server, and so will lack it on a resume."""
        return MARKER_WORD not in value and (value not in self._known or is_digest_name(self._known[value]))

    def _marker(self, name: str, value: str) -> str:
        if not value or MARKER_WORD in value:
            return value
        self._found.add(named := self._known.get(value) or _name_for(name, value))
        return f"[REDACTED:{named}]"


def cookie_name(cookie: str) -> str:
    return cookie.partition(";")[0].partition("=")[0].strip()


def _name_for(name: str, value: str) -> str:
    """The name for its marker. A short value could be guessed from its digest."""
    kind, text = (TOKEN, value) if is_findable(value) else (PASSWORD, name)
    return kind + digest_of(text.encode(errors="backslashreplace"))


def _members_in(content: bytes) -> Iterator[tuple[str, str]]:
    """The names and values in JSON or a form that may be tokens. A large answer is not worth parsing for them."""
    if _FORM.fullmatch(content):
        from urllib.parse import parse_qsl

        yield from parse_qsl(content.decode("latin-1").strip())
    for found in _MEMBER.finditer(content):
        end = content.index(b'"', found.start())
        name = content[max(end - _MAX_NAME_BYTES, 0) : end].rpartition(b'"')[2]
        try:
            yield name.decode("latin-1"), str(parse(found[1].decode("latin-1")))
        except JsonError:
            continue
