"""`active-graph chat COMMAND`."""

from argparse import ArgumentParser

from activegraph_cli import Context, Error, InvalidError

from .steps import messages_of, persona_of, transcript


def say(context: Context) -> str:
    parser = _in_a_session("say", "Send a message, and print the reply.")
    parser.add_argument("text")
    args, store, run = parser.parse_args(context["args"]), context.store, context.run
    if not args.text.strip():
        raise InvalidError("the message is empty")
    data = {"role": "user", "text": args.text, "user": args.user, "session": args.session}
    message = store.emit(run, "object.created", {"kind": "message", "data": data}, actor="user")["id"]
    why = Error("no behaviour wrote one")
    try:
        store.react(run, strict=True)
    except Error as error:  # it may be another pack's step that is left
        why = error
    if not (replies := store.graph(run, edges=True, kind="replies_to", dst=message)):
        raise why.at(f"{message} has no reply yet")
    return str(store.graph(run, id=replies[0]["src"])[0]["data"]["text"])


def history(context: Context) -> str | None:
    args = _in_a_session("history", "Print a session's messages.").parse_args(context["args"])
    return transcript(messages_of(context, args.user, args.session)) or None


def persona(context: Context) -> str:
    parser = ArgumentParser("active-graph chat persona", description="Print the persona, or propose a new one.")
    parser.add_argument("text", nargs="?", help="the new system prompt, which waits for approval (exit 8)")
    parser.add_argument("--actor", default="user", help="its author, who cannot approve it (default: %(default)s)")
    args, store, run = parser.parse_args(context["args"]), context.store, context.run
    if args.text is not None:
        data = {"text": args.text.strip()}
        if personas := store.graph(run, kind="persona"):
            store.emit(run, "object.updated", {"id": personas[-1]["id"], "patch": data}, actor=args.actor)
        else:
            store.emit(run, "object.created", {"kind": "persona", "data": data}, actor=args.actor)
    return persona_of(context)


def _in_a_session(command: str, description: str) -> ArgumentParser:
    parser = ArgumentParser(f"active-graph chat {command}", description=description)
    parser.add_argument("--user", default="user", help="whose conversation it is (default: %(default)s)")
    parser.add_argument("--session", default="main", help="which of that user's it is (default: %(default)s)")
    return parser
