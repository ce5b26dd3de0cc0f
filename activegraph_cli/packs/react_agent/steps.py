"""The loop. Thinking and acting are separate firings, so an action is on record while its call waits for approval."""

from collections.abc import Iterator
from typing import Any

from activegraph_cli import Context, Error, InvalidError, UnauthorizedError

Record = dict[str, Any]

STEP_KINDS = ("thought", "action", "observation", "answer")
# The action is no enum: a model that invents one is told so, and can try again.
_TURN = {
    "type": "object",
    "properties": {
        "thought": {"type": "string"},
        "action": {"type": "string"},
        "input": {"type": ["string", "number"]},
    },
    "required": ["thought", "action", "input"],
    "additionalProperties": False,
}


def think(context: Context) -> Iterator[Record]:
    steps = steps_of(context, context["bind"]["question"]["id"])
    trace = "\n".join(map(worded, steps))
    if sum(step["kind"] == "action" for step in steps) >= context.settings["max_steps"]:
        text = context.llm(context.prompt("conclude", trace=trace))
        yield from _step(context, "answer", text=text.strip(), at_limit=True)
        return
    tools = "\n".join(f"- {name}: {use}" for name, use in context.settings["tools"].items())
    turn = context.llm(context.prompt("think", tools=tools, trace=trace), schema=_TURN)
    action, text = turn["action"].strip().lower(), str(turn["input"]).strip()
    yield from _step(context, "thought", text=turn["thought"])
    if action == "answer":
        yield from _step(context, "answer", text=text or turn["thought"])
    else:
        yield from _step(context, "action", tool=action, input=text)


def act(context: Context) -> Iterator[Record]:
    action, offered = context["bind"]["action"]["data"], context.settings["tools"]
    try:
        if action["tool"] not in offered:
            raise InvalidError(f"there is no such action; choose one of {', '.join([*offered, 'answer'])}")
        text, ok = context.tool(action["tool"], action["input"]).strip(), True
    except Error as error:
        # The model can do nothing about the others. After a HeldError, this fires again once the call is settled.
        if type(error) not in (Error, InvalidError, UnauthorizedError):
            raise
        text, ok = f"error: {error}", False
    most = context.settings["max_observation_chars"]
    yield from _step(context, "observation", text=text if len(text) <= most else f"{text[:most]} [cut]", ok=ok)


def steps_of(context: Context, question: str) -> list[Record]:
    edges = context.store.graph(context.run, edges=True, kind="about", dst=question)
    found = [node for edge in edges for node in context.store.graph(context.run, id=edge["src"])]
    return [node for node in found if node["kind"] in STEP_KINDS]


def worded(step: Record) -> str:
    data = step["data"]
    text = f"{data['tool']}: {data['input']}" if step["kind"] == "action" else data["text"]
    return f"{step['kind'].capitalize()}: {text}"


def _step(context: Context, kind: str, **data: object) -> Iterator[Record]:
    question = context["bind"]["question"]["id"]
    yield {"type": "object.created", "payload": {"kind": kind, "data": data}, "as": kind}
    yield {"type": "relation.created", "payload": {"src": f"${kind}", "kind": "about", "dst": question}}
