"""The secrets in a served answer: putting them back, and stopping where one that is lost would be used."""

from __future__ import annotations

from typing import TYPE_CHECKING

from activegraph_cli.errors import DivergedError
from activegraph_cli.jsontext import Pairs, dumps, parse
from activegraph_cli.jsontext.binary import as_field, from_field
from activegraph_cli.log import marks
from activegraph_cli.redaction.markers import Restorer
from activegraph_cli.redaction.shapes import is_digest_name

if TYPE_CHECKING:
    from collections.abc import Mapping

    from activegraph_cli.session import Session

_BINARY = "_base64"


def restorer_for(session: Session, type: str, ctx: str | None, more: Mapping[str, str]) -> Restorer:
    """The one for a recorded response, which its mark `redacted` tells what markers are ours."""
    return Restorer(session.environment, redacted_names(marks.Marks(type, ctx)), more)


def redacted_names(found: marks.Marks) -> set[str] | None:
    """The names of the markers that were put into an event, or None if it does not say."""
    names = parse(found.json(marks.REDACTED) or "null")
    return set(map(str, names)) if isinstance(names, list) else None


def restored(response: str, restorer: Restorer) -> str:
    """A response's whole payload, with values in the place of its markers."""
    response = restorer.json(response)
    if f'{_BINARY}":"' not in response:
        return response
    fields = dict(parse(response))
    for name in [name.removesuffix(_BINARY) for name in fields if name.endswith(_BINARY)]:
        data = b"".join(restorer.stream([from_field(name, fields)]))
        del fields[name + _BINARY]
        fields |= as_field(name, data)
    return dumps(Pairs(fields.items()))


def lost_secret(refusal: str, name: str, is_of_step: bool = True) -> DivergedError:
    """The error for what would be done with a marker in the place of a secret."""
    variable = name.partition(".")[0]
    ways = [
        f"if you have the secret, export it as {variable}"
        if is_digest_name(name)
        else f"set {variable} as it was set then, and list it in AG_REDACT if it was listed",
        *(["or to get it anew, give `--fresh` to the call that gave it"] if is_of_step else []),
        "or to go on with the marker, `export AG_SEND_MARKERS=1`",
    ]
    source = "which a served call gave" if is_of_step else "which stands"
    message = f"{refusal} [REDACTED:{name}], {source} in the place of a secret that was not stored"
    return DivergedError(message, hint="\n".join(ways))
