"""The behaviour that makes a fix, and the gate on its result. Only tools touch files, so `check` needs none."""

import json
from collections.abc import Iterator

from activegraph_cli import Context, Error, StorageError

from .tools import Record
from .worktree import split_output

_OFFERED = (
    "list_files",
    "read_file",
    "search_files",
    "edit_file",
    "write_file",
    "delete_file",
    "run_tests",
    "run_command",
)
_TIMED_OUT = 124
# These are answers for the model, so a later try of the firing is served them, and takes the same path.
_TOLD = (1, 2, _TIMED_OUT)


class _Work:
    """The tools of one fix. Each gets the `snapshot` that the last one left. `passed` is one whose tests passed."""

    def __init__(self, context: Context, fix: Record) -> None:
        self.snapshot = self._base = fix["data"]["base"]
        self.passed: str | None = None
        self._context = context
        self._fix = fix["id"]

    def use(self, tool: str, given: object) -> str:
        context, timeout_s = self._context, self._context.settings["timeout_s"]
        request = json.dumps(_as_object(given) | {"fix": self._fix, "snapshot": self.snapshot})
        answer = context.store.call(context.run, tool, stdin=request, timeout=timeout_s, ok_exit=_TOLD)
        output, snapshot = split_output(answer["stdout"], self._fix)
        self.snapshot = snapshot or self.snapshot
        if answer["exit"] == _TIMED_OUT:
            raise Error(f"it was ended after {timeout_s} s")
        if answer["exit"]:
            raise (Error if answer["exit"] in _TOLD else StorageError)(
                output.strip() or f"{tool} exited {answer['exit']}"
            )
        self.passed = snapshot if tool == "run_tests" else self.passed
        return output

    def objection(self) -> str:
        """Why the fix is not done, if it is not."""
        if self.snapshot == self._base:
            return "No file has been changed."
        try:
            if self.passed != self.snapshot:
                self.use("run_tests", {})
        except Error as error:
            if type(error) is not Error:
                raise
            return f"The tests fail: {error}"
        return "" if self.passed == self.snapshot else "The tests have not been run."


def fix(context: Context) -> Iterator[Record]:
    issue, settings = context["bind"]["fix"], context.settings
    work, told = _Work(context, issue), issue["data"]["text"]
    talk = context.conversation(
        _OFFERED, system=context.prompt("system"), max_turns=settings["max_turns"], use=work.use
    )
    for _ in range(max(settings["max_tries"], 1)):
        summary = talk.ask(told).strip()
        if not (told := work.objection()):
            break
    else:
        yield {"type": "object.updated", "payload": {"id": issue["id"], "patch": {"failed": told, "summary": summary}}}
        return
    made = json.loads(work.use("make_branch", {"message": summary}))
    data = {"fix": issue["id"], "snapshot": work.snapshot, "summary": summary, **made}
    yield {"type": "object.created", "payload": {"kind": "change", "data": data}, "as": "change"}
    yield {"type": "relation.created", "payload": {"src": "$change", "kind": "fixes", "dst": issue["id"]}}


def tested(context: Context) -> str | None:
    change = context["change"]["to"]
    for snapshot, response in snapshots_of(context, change["fix"]):
        if (snapshot, response["name"], response["exit"]) == (change["snapshot"], "run_tests", 0):
            return None
    return f"the log shows no passing tests for the snapshot {change['snapshot']}"


def snapshots_of(context: Context, fix: str) -> Iterator[tuple[str, Record]]:
    """Each that a tool has named, with that tool's response."""
    for response in (event["payload"] for event in context.store.events(context.run, type="tool.responded")):
        if response.get("name") in _OFFERED and (snapshot := split_output(response.get("stdout", ""), fix)[1]):
            yield snapshot, response


def _as_object(given: object) -> Record:
    """Where tools are offered as text, a model may give the input as a string of JSON."""
    try:
        given = json.loads(given or "{}") if isinstance(given, str) else given
    except ValueError as cause:
        raise Error(f"the input is not JSON: {cause}") from None
    if not isinstance(given, dict):
        raise Error("the input must be a JSON object")
    return given
