"""The certificate authority of one attempt. Its key is never written anywhere."""

from __future__ import annotations

import os
import ssl
from datetime import UTC, datetime, timedelta
from functools import lru_cache

import trustme
from cryptography.hazmat.primitives import serialization

from activegraph_cli.steps.sender import ISSUER

_MAX_REMEMBERED_HOSTS = 256
# Some clients refuse a certificate that is valid for much longer.
_LIFE = timedelta(days=365)


class Authority:
    """Issues the certificates with which the gateway stands in for hosts. `certificate` is its own, as PEM."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._issuer = trustme.CA(organization_name=ISSUER, organization_unit_name=os.urandom(8).hex(), path_length=0)
        self.certificate = self._issuer.cert_pem.bytes()
        self.context_for = lru_cache(_MAX_REMEMBERED_HOSTS)(self._context_for)

    def _context_for(self, host: str) -> ssl.SSLContext:
        now = datetime.now(UTC)
        # trustme refuses an underscore in a name, but not a star in the place of its first label.
        first, dot, rest = host.partition(".")
        name = f"*.{rest}" if "_" in first and dot else host
        issued = self._issuer.issue_cert(name, not_before=now - timedelta(days=1), not_after=now + _LIFE)
        # `ssl` loads a key only from a file. So the file has it encrypted, with a password that stays in memory.
        password, path = os.urandom(32).hex().encode(), os.path.join(self._folder, "host.pem")
        key = serialization.load_pem_private_key(issued.private_key_pem.bytes(), None).private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.BestAvailableEncryption(password),
        )
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.set_alpn_protocols(["http/1.1"])
        with open(path, "wb") as file:
            file.write(key + issued.cert_chain_pems[0].bytes())
        try:
            context.load_cert_chain(path, password=password)
        finally:
            os.unlink(path)
        return context
