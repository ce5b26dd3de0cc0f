"""The options that the commands share."""

from argparse import ArgumentParser
from typing import NoReturn

from activegraph_cli import InvalidError

from .workspace import DEFAULT_USER


class Parser(ArgumentParser):
    def __init__(self, command: str, description: str) -> None:
        super().__init__(f"active-graph beliefs {command}", description=description)

    def error(self, message: str) -> NoReturn:
        raise InvalidError(message, hint=f"see `{self.prog} --help`")

    def add_scope(self, session: str) -> None:
        self.add_argument("--user", default=DEFAULT_USER, help="whose beliefs (default: %(default)s)")
        self.add_argument("--session", help=session)

    def add_time(self) -> None:
        self.add_argument(
            "--at",
            metavar="TIME",
            help="when, as 2027-01-31T09:00Z or 31 Jan 2027 (default: now, or the run's clock if that is later)",
        )

    def add_fields(self) -> None:
        self.add_scope("the session that sees them (default: all)")
        self.add_time()
        self.add_argument("--confidence", help="from 0 to 1 (default: 0.8)")
        self.add_argument("--source", help="where they come from")
        self.add_argument("--tag", action="append", dest="tags", metavar="TAG", help="may be repeated")
        self.add_argument("--axiom", action="store_true", help="immune to time and to contradiction, for good")
