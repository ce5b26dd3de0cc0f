"""The command line without a process per call, for tests that make thousands."""

import io

from activegraph_cli.doors.cli import main
from activegraph_cli.doors.cli.streams import Streams
from activegraph_cli.jsontext import dumps
from support.cli import Outcome, note_command


class Captured(Streams):
    def __init__(self, stdin):
        super().__init__()
        self.read = io.BytesIO(stdin.encode()).read
        self.out = self.err = ""

    for_people = False

    def print(self, text):
        self.out += text

    def _tell(self, as_json, *_):
        self.err += dumps(as_json) + "\n"


def call(folder, *args, stdin="", status=0, **environment):
    streams = Captured(stdin)
    actual = main.run([str(arg) for arg in args], {"AG_DIR": str(folder), "AG_SYNC": "normal", **environment}, streams)
    assert status is None or actual == status, (args, actual, streams.out[:500], streams.err)
    if actual == 0:
        note_command(args)
    return Outcome(actual, streams.out, streams.err)
