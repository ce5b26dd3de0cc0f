"""`active-graph beliefs demo`: a made-up conversation, played through the real commands in a store of its own."""

from collections.abc import Iterator
from copy import copy
from tempfile import TemporaryDirectory

from activegraph_cli import Context, Store

from . import commands
from .arguments import Parser

# Each turn is a heading, a day, a command and its text.
_TURNS = (
    ("Creation", "2030-03-01", "observe", "Hi! I live in Paris and I always walk to work. We use Postgres."),
    ("Reinforcement", "2030-03-02", "observe", "I live in Paris, can you suggest a park?"),
    ("A contradiction is only a dispute", "2030-03-03", "observe", "I never walk to work."),
    ("A change supersedes", "2030-03-04", "observe", "I moved to Oslo. We migrated from Postgres to MySQL."),
    ("A retired belief comes back", "2030-03-20", "observe", "I moved back to Paris."),
    ("Recall", "2030-03-21", "rank", "Where do I live?"),
    ("Recall", "2030-03-21", "rank", "What do you know about me?"),
    ("Decay", "2030-04-10", "tick", "Time passes."),
)


def demo(context: Context) -> str:
    Parser("demo", "Play a short conversation. It needs no store and no model.").parse_args(context["args"])
    with TemporaryDirectory() as folder, Store(folder) as store:
        own = copy(context)
        own.store, own.run = store, store.run_start()["run"]
        own.settings = store.command("pack-load", run=own.run, pack=context.folder)["settings"]
        return "\n\n".join("\n".join(_played(own, *turn)) for turn in _TURNS)


def _played(context: Context, heading: str, day: str, command: str, text: str) -> Iterator[str]:
    yield from (f"{heading} ({day})", f"> {text}")
    before = _listed(context)
    context["args"] = ["--at", day, *([] if command == "tick" else [text])]
    if command == "rank":
        yield from (f"  {line}" for line in str(commands.rank(context)).splitlines())
    elif command == "tick":
        commands.tick(context)
    else:
        ignored = (result for result in commands.observe(context) if result["outcome"] == "ignored")
        yield from (f"  {'ignored':<18}{result['text']} ({result['reason']})" for result in ignored)
    for key, (state, uses, shown) in _listed(context).items():
        if (state, uses) != before.get(key, ())[:2] or (command == "tick" and state != "deprecated"):
            yield f"  {state if key in before else 'new, ' + state:<18}{shown}"


def _listed(context: Context) -> dict[str, tuple[str, int, str]]:
    context["args"] = ["--all"]
    return {
        belief["id"]: (
            "disputed" if belief["status"] == "active" and belief["tension"] else belief["status"],
            belief["uses"],
            f"{belief['text']} (confidence {belief['confidence']:.2f}, salience {belief['salience']:.2f})",
        )
        for belief in commands.show(context)
    }
