"""`pack-new`: a small pack that works as it is."""

from __future__ import annotations

import os
import re

from activegraph_cli.errors import InvalidError, quoted
from activegraph_cli.packformat.content import MANIFEST
from activegraph_cli.packformat.manifest import NAME, NAME_RULE

_MANIFEST = """\
[pack]
name = "NAME"
version = "0.1.0"
description = "Answers each note with a reply."

[settings]
greeting = "Noted"

[kinds.note.schema]
type = "object"
required = ["text"]
properties.text.type = "string"

[behaviors.reply]
on = "object.created"
match = "(note:note)"
function = "steps:reply"

[[policies]]
kind = "reply"
actions = ["update", "remove"]
require = "approval"

[commands.hello]
help = "Print the greeting."
function = "steps:hello"
"""
_STEPS = """\
from activegraph_cli import Context


def reply(context: Context):
    note = context["bind"]["note"]
    text = f"{context.settings['greeting']}: {note['data'].get('text')}"
    yield {"type": "object.created", "payload": {"kind": "reply", "data": {"text": text}}, "as": "reply"}
    yield {"type": "relation.created", "payload": {"src": "$reply", "kind": "answers", "dst": note["id"]}}


def hello(context: Context):
    return {"greeting": context.settings["greeting"]}
"""


def write_scaffold(folder: str, name: str | None) -> dict[str, object]:
    name = re.sub(r"[^a-z0-9_-]+", "-", os.path.basename(folder).lower())[:31] if name is None else name
    if not NAME.fullmatch(name):
        raise InvalidError(f"a pack's name must be {NAME_RULE}, not {quoted(name)}", hint="--name gives another")
    files = {MANIFEST: _MANIFEST.replace("NAME", name), "steps.py": _STEPS}
    if os.path.lexists(folder) and (not os.path.isdir(folder) or files.keys() & set(os.listdir(folder))):
        raise InvalidError(f"{folder} is there already, and would be overwritten")
    os.makedirs(folder, exist_ok=True)
    for path, text in files.items():
        with open(os.path.join(folder, path), "x", encoding="utf-8") as file:
            file.write(text)
    return {"pack": name, "dir": folder, "files": list(files)}
