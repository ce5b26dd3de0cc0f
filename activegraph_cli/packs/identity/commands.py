"""`active-graph identity COMMAND`."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace

from activegraph_cli import Context, NotFoundError, UnauthorizedError

from .people import Record, handle_of, speaker


def add(context: Context) -> Record:
    args, node = _person(context, "add", "Add a person, or give one more handles and rights.")
    old = node["data"] if node else {"name": args.name, "handles": [], "may": []}
    new = old | {key: list(dict.fromkeys([*old[key], *getattr(args, key)])) for key in ("handles", "may")}
    if node is None:
        context.store.emit(context.run, "object.created", {"kind": "person", "data": new}, actor="user")
    elif new != old:
        context.store.emit(context.run, "object.updated", {"id": node["id"], "patch": new}, actor="user")
    return new


def remove(context: Context) -> Record | None:
    args, node = _person(context, "remove", "Take handles and rights from a person, or else remove the person.")
    if node is None:
        raise NotFoundError(f"there is no person {args.name!r}", hint="`active-graph identity list` lists them")
    if not (args.handles or args.may):
        context.store.emit(context.run, "object.removed", {"id": node["id"]}, actor="user")
        return None
    new: Record = node["data"]
    for key in ("handles", "may"):
        if missing := set(getattr(args, key)) - set(new[key]):  # or a mistyped one would leave a right in place
            raise NotFoundError(f"{new['name']} has no {min(missing)!r}, but: {', '.join(new[key]) or 'none'}")
        new[key] = [item for item in new[key] if item not in getattr(args, key)]
    context.store.emit(context.run, "object.updated", {"id": node["id"], "patch": new}, actor="user")
    return new


def who(context: Context) -> Record:
    parser = ArgumentParser("active-graph identity who", description="Say who is behind a handle.")
    parser.add_argument("handle", type=_handle, help="CHANNEL:ADDRESS")
    parser.add_argument("--may", metavar="REQUEST", help="exit 6 unless they may ask for this")
    args = parser.parse_args(context["args"])
    found = speaker(context, args.handle, args.may or "")
    if not found.pop("allowed") and args.may is not None:
        raise UnauthorizedError(f"{found['person'] or found['handle']} may not ask for {args.may}")
    return found


def people(context: Context) -> list[Record]:
    ArgumentParser("active-graph identity list", description="List the people.").parse_args(context["args"])
    return [node["data"] for node in context.store.graph(context.run, kind="person")]


def _person(context: Context, command: str, description: str) -> tuple[Namespace, Record | None]:
    parser = ArgumentParser(f"active-graph identity {command}", description=description)
    parser.add_argument("name", type=str.strip)
    parser.add_argument(
        "--handle", dest="handles", action="append", default=[], type=_handle, metavar="CHANNEL:ADDRESS"
    )
    parser.add_argument(
        "--may", action="extend", default=[], type=_words, metavar="REQUEST,...", help="such as chat, or *"
    )
    args, known = parser.parse_args(context["args"]), context.store.graph(context.run, kind="person")
    return args, next((node for node in known if node["data"]["name"].casefold() == args.name.casefold()), None)


def _handle(text: str) -> str:
    channel, _, address = text.partition(":")
    if not (channel.strip() and address.strip()):
        raise ArgumentTypeError(f"{text!r} is not CHANNEL:ADDRESS")
    return handle_of(channel.strip(), address)


def _words(text: str) -> list[str]:
    return text.replace(",", " ").split()
