"""Joining the data, the styles and the scripts into one document."""

from __future__ import annotations

from base64 import b64encode
from hashlib import sha256
from importlib import resources
from string import Template
from typing import TYPE_CHECKING

from activegraph_cli.jsontext import Raw, dumps
from activegraph_cli.pictures.report.texts import embedded
from activegraph_cli.redaction import in_json

if TYPE_CHECKING:
    from collections.abc import Mapping

    from activegraph_cli.pictures.report.contents import Contents

STYLES = ("theme.css", "frame.css", "explore.css", "calls.css", "panels.css")
# They share one scope, in this order, which is also that of the tabs.
SCRIPTS = (
    "dom.js", "format.js", "model.js", "frame.js", "details.js", "timeline.js", "layout.js", "viewport.js", "graph.js",
    "explore.js", "calls.js", "cost.js", "trials.js", "beliefs.js", "diff.js", "address.js", "start.js",
)  # fmt: skip


def render(contents: Contents, secrets: Mapping[str, str]) -> str:
    style, script = ("\n".join(map(_asset, names)) for names in (STYLES, SCRIPTS))
    # Only this script and this style may run, nothing may be fetched, and no string may become markup.
    policy = (
        f"default-src 'none'; script-src {_source(script)}; style-src {_source(style)}; img-src data:;"
        " base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
    )
    # The events have been searched for secrets. But tags, the goal and the stderr of a killed call are in no event.
    data = in_json(dumps(contents.sections), secrets)
    return Template(_asset("page.html").rstrip()).substitute(
        policy=policy, run=contents.run_id, style=style, script=script, data=embedded(Raw(data))
    )


def _asset(name: str) -> str:
    return (resources.files("activegraph_cli.pictures.report") / "assets" / name).read_text(encoding="utf-8")


def _source(text: str) -> str:
    return f"'sha256-{b64encode(sha256(text.encode()).digest()).decode()}'"
