"""The commands for shell completion: `setup` and `completion`."""

from __future__ import annotations

from activegraph_cli.commands.declare import Handover, Param, command
from activegraph_cli.settings import one_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from activegraph_cli.commands.declare import Result
    from activegraph_cli.session import Session

SHELLS = ("bash", "zsh", "fish")


@command(
    "setup",
    Param("--yes", "Install without asking."),
    Param("--shell SHELL", "bash, zsh or fish. The default is the one that SHELL names.", one_of(*SHELLS)),
    example="setup --shell bash",
)
def setup(session: Session, yes: bool, shell: str | None) -> Result:
    """Offer to install completion for your shell.

    It writes one script, and for bash and zsh adds a line that loads it to ~/.bashrc or ~/.zshrc. It asks first,
    if stdin is a terminal; otherwise it changes nothing without --yes. It is safe to run again.
    """
    return Handover("cli.completion.install", shell=shell, yes=yes)


@command("completion", Param("SHELL", "bash, zsh or fish.", one_of(*SHELLS), required=True), example="completion bash")
def completion(session: Session, shell: str) -> Result:
    """Print a shell's completion script.

    It completes commands, options, choices, help topics, event types, paths, runs, packs and patches.
    `setup` installs it.
    """
    return Handover("cli.completion", shell=shell)
