"""The answer that a person gives to an HTTP request: a body, or a whole response as `curl -i` prints one."""

from __future__ import annotations

import re
from typing import Any

from activegraph_cli.errors import InvalidError
from activegraph_cli.gateway.credentials import is_credential_header
from activegraph_cli.jsontext import JsonError, parse, whole_in
from activegraph_cli.jsontext.binary import as_field
from activegraph_cli.llm.http_content import headers_in

_STATUS_LINE = re.compile(r"HTTP/[0-9.]+ ([2-5][0-9][0-9])(?: .*)?")
_HEADER = re.compile(r"([A-Za-z0-9!#$%&'*+.^_`|~-]+):[ \t]*([\t -~\x80-\xff]*)")
_OF_THE_OLD_BODY = ("content-length", "content-encoding", "transfer-encoding", "connection")
# Other successes say that there is no body, or only a part of one.
_WITH_A_WHOLE_BODY = (200, 201, 202)


def http_response(answer: bytes, old: dict[str, Any]) -> dict[str, object]:
    """The fields of the response. A mere body keeps the status and the headers of the `old` one, if that succeeded."""
    if answer.startswith(b"HTTP/"):
        head, body = [*re.split(rb"\r?\n\r?\n", answer, maxsplit=1), b""][:2]
        status, headers = _read(head.decode("latin-1"))
    elif (status := whole_in(old, "status")) in _WITH_A_WHOLE_BODY:
        # A client may hold the body to any of these.
        checks = ("etag", "content-md5", "digest", "crc32", "crc32c", "crc64nvme", "sha1", "sha256")
        body, headers = answer, [pair for pair in headers_in(old) if not pair[0].lower().endswith(checks)]
    else:
        body, status, headers = answer, 200, [("Content-Type", _type_of(answer))]
    kept = [[name, value] for name, value in headers if name.lower() not in _OF_THE_OLD_BODY]
    kept = [pair for pair in kept if not is_credential_header(pair[0])] + [["Content-Length", str(len(body))]]
    return {"exit": 0, "status": status, "headers": kept} | as_field("content", body)


def _read(head: str) -> tuple[int, list[tuple[str, str]]]:
    first, *lines = re.split(r"\r?\n", head.rstrip())
    status, headers = _STATUS_LINE.fullmatch(first), [_HEADER.fullmatch(line) for line in lines]
    if not (status and all(headers)):
        raise InvalidError(
            "an answer that begins with HTTP/ must be a whole response",
            hint="that is a line such as `HTTP/1.1 404`, any headers, an empty line, and the body",
        )
    return int(status[1]), [(found[1], found[2].rstrip()) for found in headers if found]


def _type_of(body: bytes) -> str:
    try:
        parse(body.decode())
    except UnicodeDecodeError:
        return "application/octet-stream"
    except JsonError:
        return "text/plain; charset=utf-8"
    return "application/json"
