"""Conversations and outcomes become reflections. They say only what happened: the synthesiser makes something of it."""

from collections.abc import Iterator

from activegraph_cli import Context

from .lines import Record, created, edge, updated

_MAX_QUOTE_CHARS = 1000


def reflect_on_reply(context: Context) -> Iterator[Record]:
    reply, said = context["bind"]["reply"], context["bind"]["message"]["data"]
    if context.settings["reflect_on_chat"]:
        text = f"I was told: {_quoted(said.get('text'))} I replied: {_quoted(reply['data'].get('text'))}"
        yield from _reflection(reply["id"], text, said.get("user"))


def reflect_on_task(context: Context) -> Iterator[Record]:
    task, patch = context["bind"]["task"], context["event"]["payload"]["patch"]
    if not isinstance(patch, dict) or patch.get("status") not in ("done", "failed"):
        return
    goal = next(iter(context.store.graph(context.run, edges=True, kind="has_task", dst=task["id"])), {}).get("src")
    text = f"I {'finished' if patch['status'] == 'done' else 'failed at'} the task {_quoted(task['data'].get('title'))}"
    text += "".join(f", for the goal {_quoted(node['data'].get('text'))}" for node in _linked(context, goal))
    text += f". What came of it: {_quoted(patch['note'])}" if patch.get("note") else "."
    askers = [message["data"].get("user") for message in _linked(context, goal, "asked_in")]
    yield from _reflection(task["id"], text, next(iter(askers), None))
    for wish in _linked(context, goal, "pursues") if patch["status"] == "failed" else ():
        yield updated(wish["id"], failures=wish["data"]["failures"] + 1)


def reflect_on_goal(context: Context) -> Iterator[Record]:
    wish = context["bind"]["wish"]
    if wish["data"]["status"] == "open":
        yield updated(wish["id"], status="done")
    yield from _reflection(wish["id"], f"I reached a goal of my own: {_quoted(wish['data']['text'])}", None)


def _linked(context: Context, goal: str | None, kind: str = "") -> list[Record]:
    """The objects to which a goal has edges of this kind, or without a kind the goal itself."""
    store, run = context.store, context.run
    ids = [link["dst"] for link in store.graph(run, edges=True, kind=kind, src=goal)] if goal and kind else [goal]
    return [node for wanted in ids if wanted for node in store.graph(run, id=wanted)]


def _quoted(text: object) -> str:
    words = " ".join(str(text).split())
    return f'"{words[:_MAX_QUOTE_CHARS]}{"…" * (len(words) > _MAX_QUOTE_CHARS)}"'


def _reflection(source: str, text: str, user: object) -> Iterator[Record]:
    yield created("reflection", {"text": text} | ({"user": user} if user else {}), "reflection")
    yield edge("$reflection", "reflects_on", source)
