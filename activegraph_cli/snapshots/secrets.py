"""Secrets in files: taking them out before a file is stored, and giving them back before it is written."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from activegraph_cli.redaction import in_bytes, in_text, names_among
from activegraph_cli.redaction.markers import Restorer
from activegraph_cli.redaction.shapes import shapes_in
from activegraph_cli.settings import Settings

if TYPE_CHECKING:
    from collections.abc import Collection, Iterable, Mapping

# Such a file is there to hold secrets, which may have any form.
_OF_SECRETS = re.compile(
    r"(?:^|/)(?:\.env(?:\.(?!example$|sample$|template$|dist$)[^/]*)?|[^/]+\.env|\.envrc|[._]netrc|\.npmrc|\.pypirc|\.pgpass"
    r"|\.git-credentials|\.htpasswd|id_(?:rsa|dsa|ecdsa|ed25519)(?:_sk)?|[^/]+\.(?:key|p12|pfx|jks|keystore|kdbx|tfstate)"
    r"|credentials(?:\.json)?|\.credentials\.json|\.codex/auth\.json|\.kube/config|\.docker/config\.json|\.ssh/.*)\Z",
    re.I | re.S,
)


def is_for_secrets(path: str) -> bool:
    return bool(_OF_SECRETS.search(path))


class FileSecrets:
    """The secrets that an environment has, and those that are known by their shape."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        self._environment = environment
        self._known = Settings(environment).secrets

    def in_name(self, path: str) -> str:
        """A path with markers for its secrets."""
        return in_text(path, self._known)

    def taken_out(self, data: bytes) -> tuple[bytes, tuple[str, ...]] | None:
        """A file with markers for its secrets, and their names. None if it could not be made again from those."""
        found = set[str]()
        redacted = in_bytes(data, self._known, found)
        if redacted == data:
            return data, ()
        names = tuple(names_among(found))
        return (redacted, names) if self.given_back(redacted, names, [data]) == data else None

    def given_back(self, data: bytes, names: Collection[str], others: Iterable[bytes]) -> bytes | None:
        """A stored file with its secrets, or None if one is not to be had. `others` are files that may have them."""
        if not names:
            return data
        values: dict[str, str] = {}
        for other in others:
            text = other.decode(errors="surrogateescape")
            for start, end, name in shapes_in(text):
                values.setdefault(name, text[start:end])
        restorer = Restorer(self._environment, names, {value: name for name, value in values.items()})
        restored = restorer.text(data.decode(errors="surrogateescape"))
        return None if restorer.lost else restored.encode(errors="surrogateescape")
