"""A JSON-RPC client, and a real server for it."""

import json
import os
import socket
import tempfile

from support.cli import TIMEOUT_S


def request(method, id=1, **params):
    return json.dumps({"jsonrpc": "2.0", "id": id, "method": f"ag.{method}", "params": params}) + "\n"


class Client:
    def __init__(self, address):
        self.socket = socket.socket(socket.AF_UNIX if isinstance(address, str) else socket.AF_INET)
        self.socket.connect(address)
        self.socket.settimeout(TIMEOUT_S)
        self._lines = self.socket.makefile("rb")

    def send(self, text):
        self.socket.sendall(text.encode() if isinstance(text, str) else text)

    def receive(self):
        line = self._lines.readline()
        return json.loads(line) if line.endswith(b"\n") else None

    def ask(self, method, **params):
        self.send(request(method, **params))
        return self.receive()

    def __call__(self, method, **params):
        answer = self.ask(method, **params)
        assert "result" in answer, answer
        return answer["result"]

    def close(self):
        self._lines.close()
        self.socket.close()


class Server:
    """On a short path of its own, since a test's folder may be too deep for a socket."""

    def __init__(self, ag, *args, **env):
        self._folder = tempfile.TemporaryDirectory()
        self.address = os.path.join(self._folder.name, "s")
        self.process = ag.spawn("serve", *(args or ("--socket", self.address)), env=env)
        while not (line := self.process.stderr.readline().decode()).startswith("listening on "):
            assert line.startswith("selected free port"), line
        if "tcp:" in line:
            self.address = ("127.0.0.1", int(line.rpartition(":")[2]))

    def client(self):
        return Client(self.address)
