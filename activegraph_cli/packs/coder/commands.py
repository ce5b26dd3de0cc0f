"""`active-graph coder COMMAND`."""

import json
import sys
from argparse import ArgumentParser, Namespace

from activegraph_cli import Context, Error, HeldError, InvalidError, NotFoundError

from .steps import snapshots_of
from .tools import NO_TEST, Record
from .worktree import Worktree

_MAX_ISSUE_CHARS = 100_000


def fix(context: Context) -> str:
    parser = ArgumentParser("active-graph coder fix", description="Fix an issue, and print the branch and the diff.")
    parser.add_argument("issue", nargs="?", help="its text, or - for stdin; the default is to go on with the last fix")
    parser.add_argument("--repo", default=".", metavar="DIR", help="a folder of the repository (default: this one)")
    parser.add_argument("--base", default="HEAD", metavar="COMMIT", help="where to start (default: %(default)s)")
    parser.add_argument("--again", action="store_true", help="start anew, even if this run has had the issue")
    args, store, run = parser.parse_args(context["args"]), context.store, context.run
    if not context.settings["test"].strip():
        raise InvalidError(NO_TEST)
    fix_id = _named(context, None)["id"] if args.issue is None else _found_or_added(context, args)
    why = Error("no behaviour made one")
    try:
        store.react(run, strict=True, retry_failed=True)
    except Error as error:  # it may be another pack's step that is left
        why = error
    for edge in store.graph(run, edges=True, kind="fixes", dst=fix_id):
        change = store.graph(run, id=edge["src"])[0]["data"]
        return f"{edge['src']} is on the branch {change['branch']}\n\n{change['summary']}\n\n{change['diff'].rstrip()}"
    if "failed" in (data := _named(context, fix_id)["data"]):
        message = f"{fix_id} has failed, and the model's last words were: {data.get('summary')}\n{data['failed']}"
        raise Error(message, hint="`active-graph coder files` has what it tried, and --again starts anew")
    if isinstance(why, HeldError):
        why.hint = "see `active-graph pending`, then `approve` or `reject` it, and the same command goes on"
    raise why.at(f"{fix_id} is not finished")


def files(context: Context) -> str:
    parser = ArgumentParser("active-graph coder files", description="Check out a fix's files, and print the folder.")
    parser.add_argument("fix", nargs="?", help="its id, such as fix#1; the default is the last")
    node = _named(context, parser.parse_args(context["args"]).fix)
    snapshots = [node["data"]["base"], *(snapshot for snapshot, _ in snapshots_of(context, node["id"]))]
    with Worktree(context, node["id"], snapshots[-1]).checked_out() as worktree:
        return str(worktree.root)


def _named(context: Context, fix_id: str | None) -> Record:
    if not (found := context.store.graph(context.run, kind="fix", id=fix_id)):
        raise NotFoundError(f"there is no {fix_id or 'fix'}", hint='`active-graph coder fix "THE ISSUE"` starts one')
    return found[-1]


def _found_or_added(context: Context, args: Namespace) -> str:
    store, run = context.store, context.run
    text = (sys.stdin.read(_MAX_ISSUE_CHARS + 1) if args.issue == "-" else args.issue).removeprefix("\ufeff")
    if not text.strip() or len(text) > _MAX_ISSUE_CHARS:
        raise InvalidError(f"the issue must have 1 to {_MAX_ISSUE_CHARS} characters")
    where, known = {"folder": args.repo, "base": args.base}, store.graph(run, kind="fix")
    asked = {"text": text.strip(), "asked": where}
    if (same := [node for node in known if node["data"] | asked == node["data"]]) and not args.again:
        return str(same[-1]["id"])
    # With its number, the call is not served the commit of an earlier fix.
    answer = store.call(run, "open_repository", stdin=json.dumps(where | {"number": len(known) + 1}))
    if answer["exit"]:
        raise InvalidError(answer["stdout"].strip())
    if (opened := json.loads(answer["stdout"])).pop("dirty"):
        print("The fix starts from HEAD, without the changes that are not committed.", file=sys.stderr)
    return str(store.emit(run, "object.created", {"kind": "fix", "data": asked | opened}, actor="user")["id"])
