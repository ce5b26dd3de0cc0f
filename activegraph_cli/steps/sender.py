"""Who sent a request to the gateway, and how the request says so.

It says so in its path, after the gateway's secret: /SECRET.CALL.WORKER.ERRAND/openai/v1. An address is the one thing
that every client can be given, and that part of it is neither forwarded nor stored.

A request to the gateway as a proxy says so in the user's name of the proxy's URL, or in a header, which outranks that.
"""

from __future__ import annotations

ADDRESS = "AG_GATEWAY"
# It is set if the gateway is the script's proxy too.
PROXIED = "AG_PROXIED"
PROXY_USER, SENDER_HEADER = "script", "active-graph-sender"
# Named in the certificates with which the gateway stands in for a host.
ISSUER = "active-graph gateway"
# Stands in the place of a call's name, which is hexadecimal.
SCRIPT = "script"
# The same, for our own clients, whose requests are no steps.
UNRECORDED = "unrecorded"
_MAX_WORD_CHARS = 64


class Sender:
    """`name` is that of the call which sent a request, or SCRIPT if none did, or empty if that is not known.

    `worker` is as `Terms` has it.
    """

    def __init__(self, name: str = "", worker: tuple[str, str] = ("", "")) -> None:
        self.name = name
        self.worker = worker

    @classmethod
    def read(cls, suffix: str) -> Sender | None:
        """The sender that has this suffix, or None if that is malformed."""
        words = suffix.split(".")[1:]
        if len(words) > 3 or not suffix.isascii():
            return None
        if any(len(word) > _MAX_WORD_CHARS or not word.isalnum() for word in words if word):
            return None
        name, worker, errand = [*words, "", "", ""][:3]
        return cls(name, (worker, errand))

    @property
    def call(self) -> str:
        return "" if self.name == SCRIPT else self.name

    @property
    def suffix(self) -> str:
        """What follows the secret."""
        return ".".join(("", self.name, *self.worker)).rstrip(".")


def proxy_url(address: str, sender: Sender | None = None) -> str:
    """The URL of the gateway at this address as a proxy. The sender is by default the one that the address names."""
    origin, _, segment = address.rpartition("/")
    secret = segment.partition(".")[0]
    suffix = sender.suffix if sender else segment.removeprefix(secret)
    return origin.replace("//", f"//{PROXY_USER}{suffix}:{secret}@")


def sending_as(call: str, variables: dict[str, str]) -> dict[str, str]:
    """The variables of a call's command, with the name of the call wherever they hold the gateway's address."""
    if not (call and (address := variables.get(ADDRESS))):
        return variables
    origin, _, segment = address.rpartition("/")
    named = f"{origin}/{segment.partition('.')[0]}{Sender(call).suffix}"
    proxies = proxy_url(address), proxy_url(named)
    return {name: value.replace(address, named).replace(*proxies) for name, value in variables.items()}
