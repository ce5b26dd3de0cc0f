"""Sending a request until it is answered, refused, or out of attempts or time."""

from __future__ import annotations

import math
import random
import ssl
import time
from collections.abc import Callable
from email.utils import mktime_tz, parsedate_tz
from http.client import HTTPException, HTTPMessage, IncompleteRead

from activegraph_cli.errors import BusyError, Error, InvalidError, UnauthorizedError
from activegraph_cli.llm.deadline import Deadline
from activegraph_cli.llm.endpoint import Endpoint
from activegraph_cli.llm.reply import complaint_in
from activegraph_cli.llm.transport import Response, post

_FIRST_BACKOFF_S = 0.5
_MOST_DOUBLINGS = 4
_JITTER = 0.25


class RejectedError(InvalidError):
    """The server found fault with the request."""


class RetryingClient:
    """Sends requests to one endpoint, and retries them.

    All its requests share one deadline and one count of retries.
    """

    def __init__(
        self, endpoint: Endpoint, deadline: Deadline, max_retries: int, max_bytes: int, warn: Callable[[str], None]
    ) -> None:
        self.endpoint = endpoint
        self.attempts = 0
        self._deadline = deadline
        self._retries = 0
        self._max_retries = max_retries
        self._max_bytes = max_bytes
        self._warn = warn

    def send(self, request: str) -> bytes:
        """Send a request until it succeeds, and return the content of the reply."""
        while True:
            self.attempts += 1
            try:
                response = post(self.endpoint, request.encode(), self._deadline, self._max_bytes)
            except ssl.SSLCertVerificationError as fault:
                message = f"{self.endpoint.name}: its certificate is not trusted: {fault.verify_message}"
                raise Error(message, hint="SSL_CERT_FILE names the certificates to trust") from None
            except (OSError, HTTPException) as fault:
                self._wait_to_retry(f"{self.endpoint.name}: {self.endpoint.shown(_reason_of(fault))}", None)
                continue
            if response.status // 100 == 2:
                if response.content is None:
                    raise Error(f"{self.endpoint.name}: the reply is longer than {self._max_bytes} bytes")
                return response.content
            complaint = self.endpoint.shown(complaint_in(response.content or b""))
            trouble = f"{self.endpoint.name}: HTTP {response.status}" + (f": {complaint}" if complaint else "")
            if response.status not in (408, 409, 429) and response.status < 500:
                raise self._refusal(response, trouble)
            if response.headers.get("x-should-retry") == "false":
                raise BusyError(f"{trouble} (the server says not to retry)")
            self._wait_to_retry(trouble, _asked_wait_s(response.headers))

    def _refusal(self, response: Response, trouble: str) -> Error:
        if response.status in (401, 403):
            variable = self.endpoint.key_variable
            return UnauthorizedError(trouble, hint=f"check {variable}" if variable else "no API key is set")
        if response.status >= 400:
            return RejectedError(
                trouble, hint="check the model's name and the base URL" if response.status == 404 else None
            )
        # Its userinfo and query may hold secrets that we do not know of.
        location = response.headers.get("location", "").partition("?")[0].rpartition("@")[2]
        message = f"{self.endpoint.name}: HTTP {response.status}: redirects are not followed"
        return Error(message, hint=f"the server points to {self.endpoint.shown(location)}" if location else None)

    def _wait_to_retry(self, trouble: str, asked_s: float | None) -> None:
        if self._retries >= self._max_retries:
            raise BusyError(trouble + (f" (gave up after {self.attempts} attempts)" if self.attempts > 1 else ""))
        backoff_s = _FIRST_BACKOFF_S * 2 ** min(self._retries, _MOST_DOUBLINGS) * (1 - _JITTER * random.random())
        wait_s = backoff_s if asked_s is None else asked_s
        if wait_s >= (left_s := self._deadline.left_s()):
            why = "a retry would wait" if asked_s is None else "the server asks to wait"
            raise BusyError(f"{trouble} ({why} {round(wait_s, 1):g} s, and only {round(left_s, 1):g} s are left)")
        self._retries += 1
        self._warn(f"{trouble} (retry {self._retries} of {self._max_retries} in {round(wait_s, 1):g} s)")
        time.sleep(wait_s)


def _reason_of(fault: OSError | HTTPException) -> str:
    if isinstance(fault, OSError):
        return f"connection failed: {fault.strerror or fault}"
    return "the reply broke off" if isinstance(fault, IncompleteRead) else "the reply is not HTTP"


def _asked_wait_s(headers: HTTPMessage) -> float | None:
    for name, unit_s in (("retry-after-ms", 0.001), ("retry-after", 1)):
        try:
            wait_s = float(headers.get(name, "")) * unit_s
        except ValueError:
            continue
        if 0 <= wait_s < math.inf:
            return wait_s
    try:
        date = parsedate_tz(headers.get("retry-after", ""))
        wait_s = mktime_tz(date) - time.time() if date else 0
    except (ValueError, OverflowError):
        return None
    # A date in the past says more about the clocks than about the server.
    return wait_s if wait_s > 0 else None
