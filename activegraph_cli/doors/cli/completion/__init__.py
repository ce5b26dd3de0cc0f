"""
Shell completion. A shell's script runs us without arguments, and with the line up to the cursor in
_ACTIVE_GRAPH_COMPLETE. The answer is lines of plain text, which no shell evaluates:

    words, files, folders or programs     the shell finds the last three itself
    the start of the last word that stays, such as --status=
    WORD<tab>DESCRIPTION                  for each word that could follow it
"""

from __future__ import annotations

import os

from activegraph_cli.commands.declare import Text
from activegraph_cli.doors.cli.completion.offers import offer_for
from activegraph_cli.doors.cli.completion.words import split_line
from activegraph_cli.doors.cli.streams import STDOUT, printable, write

TYPE_CHECKING = False
if TYPE_CHECKING:
    from activegraph_cli.session import Session


def script(shell: str) -> str:
    with open(os.path.join(os.path.dirname(__file__), f"active-graph.{shell}"), encoding="utf-8") as file:
        return file.read()


def enter(session: Session, shell: str) -> Text:
    return Text(script(shell).removesuffix("\n"))


def answer() -> int:
    try:
        offer = offer_for(split_line(os.environ["_ACTIVE_GRAPH_COMPLETE"], os.environ), os.environ)
        lines = [f"{word}\t{printable(description)}" for word, description in offer.words.items()]
        write(STDOUT, "\n".join([offer.kind, printable(offer.kept), *lines, ""]))
    except Exception:
        if os.environ.get("AG_DEBUG") == "1":
            raise
        return 1  # a message would land in the middle of the line that is being typed
    return 0
