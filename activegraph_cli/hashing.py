"""SHA3-256, from whichever implementation is quicker for the work at hand."""

from __future__ import annotations

try:
    from _sha3 import sha3_256  # type: ignore[import-not-found]
except ImportError:
    from hashlib import sha3_256

_new_hash = sha3_256
# Loading OpenSSL takes about as long as the built-in code needs for this much.
_bytes_until_openssl = 64 << 10


def sha3(data: bytes) -> bytes:
    global _new_hash, _bytes_until_openssl
    if _bytes_until_openssl > 0:
        _bytes_until_openssl -= len(data)
        if _bytes_until_openssl <= 0:
            import hashlib

            _new_hash = hashlib.sha3_256
    digest: bytes = _new_hash(data).digest()
    return digest
