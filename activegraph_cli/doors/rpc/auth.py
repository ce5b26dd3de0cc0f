"""The token, and the lock-out after too many wrong ones."""

from __future__ import annotations

import hmac
import os
import stat
import time

from activegraph_cli.db.locks import FileLock
from activegraph_cli.errors import InvalidError
from activegraph_cli.jsontext import value_at
from activegraph_cli.jsontext.decode import read_text
from activegraph_cli.settings import Settings

_MIN_TOKEN_CHARS = 16
_MAX_TOKEN_CHARS = 4096
_FAILURES = "ag-auth.fails"


def find_token(settings: Settings, path: str | None) -> str:
    """The token from the file, or else from AG_TOKEN. It is empty if none is set."""
    token = settings.token if path is None else _read_token(path)
    if (token or path is not None) and len(token) < _MIN_TOKEN_CHARS:
        raise InvalidError(f"the token in {path or 'AG_TOKEN'} must have {_MIN_TOKEN_CHARS} characters or more")
    return token


def _read_token(path: str) -> str:
    try:
        with open(path, "rb") as file:
            if (mode := stat.S_IMODE(os.fstat(file.fileno()).st_mode)) & 0o077:
                raise InvalidError(f"its mode must be 0600, not {mode:04o}", hint="`chmod 600` mends it")
            return read_text(file.read, _MAX_TOKEN_CHARS).strip()
    except OSError as cause:
        raise InvalidError(f"cannot open the token file {path}: {cause.strerror}") from None
    except InvalidError as error:
        raise error.at(f"the token file {path}") from None


def admits(token: str, auth: str) -> bool:
    """Whether a request's `auth`, which is JSON text, is the token. Without a token, every request is admitted."""
    if not token:
        return True
    given = value_at(auth, 0)[0]
    return type(given) is str and hmac.compare_digest(*(text.encode(errors="surrogatepass") for text in (given, token)))


def count_failure(folder: str, settings: Settings) -> bool:
    """Count a wrong token, and return whether there have now been too many.

    The count is kept in a file, since each rpc-child is a process of its own.
    """
    now, path = time.time(), os.path.join(folder, _FAILURES)
    with (
        FileLock(folder, "auth", settings.busy_timeout_s),
        open(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+b") as file,
    ):
        times_ms = [int(word) for word in file.read().split() if word.isdigit()]
        recent = [ms for ms in times_ms if 0 <= now - ms / 1000 < settings.auth_window_s] + [int(now * 1000)]
        file.seek(0)
        file.write(b"".join(b"%d\n" % ms for ms in recent[-settings.auth_max_fails :]))
        file.truncate()
    return len(recent) >= settings.auth_max_fails
