"""The pack's tools."""

import time

from activegraph_cli import Context

from .perception import MAX_CHARS, asks_for_all_sessions
from .ranking import Ranked, for_prompt, stack
from .workspace import Record, Workspace


def remember(context: Context) -> str:
    space = Workspace(context)
    return for_prompt(space, recalled(space, context["input"]))


def recalled(space: Workspace, message: Record) -> list[Ranked]:
    is_shared = space.settings["share_sessions"] or asks_for_all_sessions(message["text"])
    found = stack(
        space, message["user"], None if is_shared else message["session"], message["text"][:MAX_CHARS], background=True
    )
    return found[: space.settings["stack"]]


def now(context: Context) -> str:
    return str(int(time.time()))
