"""The tool that reads a page of the web."""

import socket
from importlib.util import find_spec
from ipaddress import ip_address

import httpx2

from activegraph_cli import Context, Error, InvalidError

_MAX_REDIRECTS = 5
_TIMEOUT_S = 20
_HTML = ("text/html", "application/xhtml+xml")
_HEADERS = {"user-agent": "active-graph", "accept": "text/html, text/*;q=0.9", "accept-encoding": "gzip"}


def read_page(context: Context) -> dict[str, str]:
    """Its `title` and its `text`, without menus and the like."""
    url, most = context["input"]["url"], context.settings["max_read_bytes"]
    try:
        response, content = _fetched(url, most)
    except (httpx2.HTTPError, httpx2.InvalidURL) as cause:
        raise Error(f"{type(cause).__name__}: {cause}") from None
    if _type_of(response) not in _HTML:
        return {"title": url, "text": content.decode(response.encoding or "utf-8", errors="replace").strip()}
    if not find_spec("trafilatura"):
        raise InvalidError(
            'reading HTML needs activegraph-cli[web]: run `pip install ".[web]"` in the project\'s folder'
        )
    import trafilatura

    # Without a charset in the header, the library looks for it in the page.
    html = content.decode(response.encoding or "utf-8", errors="replace") if response.charset_encoding else content
    title = trafilatura.extract_metadata(html).title
    return {"title": title or url, "text": trafilatura.extract(html, include_comments=False) or ""}


def _fetched(url: str, most: int) -> tuple[httpx2.Response, bytes]:
    with httpx2.Client(timeout=_TIMEOUT_S, headers=_HEADERS) as client:
        first = request = client.build_request("GET", url)
        for _ in range(_MAX_REDIRECTS + 1):
            response = client.send(request, stream=True)
            if response.next_request is None:
                return response, _content(response, most)
            response.close()
            if _is_private((request := response.next_request).url.host) and not _is_private(first.url.host):
                raise InvalidError(f"it leads to {request.url.host}, which is a private address")
    raise Error(f"it is redirected more than {_MAX_REDIRECTS} times")


def _content(response: httpx2.Response, most: int) -> bytes:
    if not response.is_success:
        raise Error(f"HTTP {response.status_code}")
    if not (_type_of(response) in _HTML or _type_of(response).startswith("text/")):
        raise InvalidError(f"it is {_type_of(response)}, and only HTML and text are read")
    content = bytearray()
    for chunk in response.iter_bytes():
        content += chunk
        if len(content) > most:
            raise InvalidError(f"it is over {most} bytes (max_read_bytes)")
    return bytes(content)


def _type_of(response: httpx2.Response) -> str:
    return response.headers.get("content-type", _HTML[0]).partition(";")[0].strip().lower()


def _is_private(host: str) -> bool:
    try:
        return any(not ip_address(address[0]).is_global for *_, address in socket.getaddrinfo(host, None))
    except OSError:  # only a proxy may know it
        return False
