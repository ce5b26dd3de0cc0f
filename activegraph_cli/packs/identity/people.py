"""Finding the person behind an address."""

import re
from fnmatch import fnmatchcase
from typing import Any

from activegraph_cli import Context

Record = dict[str, Any]

_PHONE_NUMBER = re.compile(r"\+[\d ().-]+", re.ASCII)
# A display name is the sender's own word, even when it looks like an address, so only the <address> counts.
_MAIL_ADDRESS = re.compile(r"([^<>]*<)?([\w.!#$%&'*+/=?^`{|}~-]+@[\w.-]+)(?(1)>)", re.ASCII)


def handle_of(channel: str, address: str) -> str:
    """One spelling for a phone number or a mail address. Any other is kept as it is, since its case may matter."""
    address = address.strip()
    if _PHONE_NUMBER.fullmatch(address):
        address = re.sub(r"[ ().-]", "", address)
    elif mail := _MAIL_ADDRESS.fullmatch(address):
        address = mail[2].lower()
    return f"{channel}:{address}"


def identify(context: Context) -> Record:
    return speaker(
        context, handle_of(context["input"]["channel"], context["input"]["address"]), context["input"]["request"]
    )


def speaker(context: Context, handle: str, request: str) -> Record:
    people = (node["data"] for node in context.store.graph(context.run, kind="person"))
    person = next((person for person in people if handle in person["handles"]), None)
    may = person["may"] if person else context.settings["strangers_may"]
    is_allowed = any(fnmatchcase(request, pattern) for pattern in may)
    return {"handle": handle, "person": person and person["name"], "may": may, "allowed": is_allowed}


def distinct(context: Context) -> str | None:
    """The gate: no two people have one name or one handle."""
    change = context["change"]
    for other in (
        node["data"] for node in context["view"]["objects"] if node["kind"] == "person" and node["id"] != change["id"]
    ):
        if other["name"].casefold() == change["to"]["name"].casefold():
            return f"{other['name']} is there already"
        if shared := set(other["handles"]) & set(change["to"]["handles"]):
            return f"{min(shared)} is a handle of {other['name']}"
    return None
