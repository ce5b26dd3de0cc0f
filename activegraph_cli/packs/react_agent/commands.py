"""`active-graph react-agent COMMAND`."""

from argparse import ArgumentParser

from activegraph_cli import Context, Error, InvalidError, NotFoundError

from .steps import steps_of, worded


def ask(context: Context) -> str:
    parser = ArgumentParser("active-graph react-agent ask", description="Ask a question, and print the answer.")
    parser.add_argument("question")
    if not (text := parser.parse_args(context["args"]).question.strip()):
        raise InvalidError("the question is empty")
    store, run = context.store, context.run
    question = store.emit(run, "object.created", {"kind": "question", "data": {"text": text}}, actor="user")["id"]
    why = Error("no behaviour wrote one")
    try:
        store.react(run, strict=True)
    except Error as error:  # it may be another pack's step that is left
        why = error
    for step in steps_of(context, question):
        if step["kind"] == "answer":
            return str(step["data"]["text"])
    raise why.at(f"{question} has no answer yet")


def trace(context: Context) -> str:
    parser = ArgumentParser("active-graph react-agent trace", description="Print the steps taken for a question.")
    parser.add_argument("question", nargs="?", help="its id, such as question#1; the default is the latest")
    wanted = parser.parse_args(context["args"]).question
    found = [node for node in context.store.graph(context.run, kind="question") if wanted in (None, node["id"])]
    if not found:
        raise NotFoundError(f"there is no {wanted or 'question'}", hint="`active-graph react-agent ask` adds one")
    return "\n".join(map(worded, [found[-1], *steps_of(context, found[-1]["id"])]))
