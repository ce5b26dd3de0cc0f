"""`ag-access.log`: a line for each request, without the token or any payload."""

from __future__ import annotations

import os
import re
import time

from activegraph_cli.db.layout import ACCESS_LOG

_UNFIT = re.compile(r"[^!-~]")
_MAX_FIELD_CHARS = 64


class AccessLog:
    """The writer of a store's access log."""

    def __init__(self, folder: str, token: str) -> None:
        self._path = os.path.join(folder, ACCESS_LOG)
        self._token = token

    def record(self, peer: str, method: str, id: str, code: int, took_s: float, bytes_in: int, bytes_out: int) -> None:
        words = f"{peer} {self._word(method)} {self._word(id)}"
        line = f"{time.time():.0f} {words} {code} {took_s * 1000:.0f} {bytes_in} {bytes_out}\n"
        try:
            # Opened each time, since `maintain` may have rotated it.
            descriptor = os.open(self._path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
            try:
                os.write(descriptor, line.encode())
            finally:
                os.close(descriptor)
        except OSError:
            pass  # a full disk must not keep a client from its answer

    def _word(self, text: str) -> str:
        hidden = text.replace(self._token, "***") if self._token else text
        return _UNFIT.sub("?", hidden[:_MAX_FIELD_CHARS]) or "-"
