"""The commands `help` and `version`."""

from __future__ import annotations

from activegraph_cli import __version__
from activegraph_cli.commands.declare import Param, Text, command

TYPE_CHECKING = False
if TYPE_CHECKING:
    from activegraph_cli.commands.declare import Result
    from activegraph_cli.session import Session


@command("help", Param("TOPIC", "A command or a topic."), example="help patterns")
def help(session: Session, topic: str | None) -> Result:
    """List the commands, or explain a command or a topic."""
    from activegraph_cli.commands import manual

    return Text(manual.overview() if topic is None else manual.page(topic))


@command("version", example="version")
def version(session: Session) -> Result:
    """Print the version."""
    return Text(__version__)
