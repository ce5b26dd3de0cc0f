"""Logs to search."""

from support.cli import event, ndjson
from support.inprocess import call


def said(text, **fields):
    return event("x.said", {**fields, "text": text})


def filler(count):
    return [said(f"filler number {n}") for n in range(count)]


class Log:
    """A run, driven without a process for each command."""

    def __init__(self, folder, run=None):
        self.folder = folder
        self.run = run or call(folder, "run-start").json["run"]

    def __call__(self, *args, **options):
        return call(self.folder, *args, AG_RUN=self.run, **options)

    def add(self, *events):
        self("emit-batch", stdin=ndjson(events))
        return self

    def fork(self, seq):
        return Log(self.folder, self("fork", self.run, seq).json["run"])

    def recall(self, *args, **options):
        return self("recall", *args, **options).lines

    def seqs(self, *args):
        return [item["seq"] for item in self.recall(*args)]

    def best(self, *args, **options):
        return max(self.recall(*args, **options), key=lambda item: item["score"])
