"""Running the user's commands: the one that scores cases, and gates."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from activegraph_cli.errors import InvalidError, quoted
from activegraph_cli.jsontext import JsonError, Number, Pairs, parse
from activegraph_cli.log import validate
from activegraph_cli.log.draft import fields_of
from activegraph_cli.process.body import Body, BodyError
from activegraph_cli.redaction import in_bytes
from activegraph_cli.trials.cases import id_of
from activegraph_cli.write.scope import Scope

if TYPE_CHECKING:
    from collections.abc import Callable

    from activegraph_cli.session import Session

# Sums of these stay exact enough, and finite.
_LARGEST_SCORE = 1e15
_BYTES_PER_CASE = 16 << 10
_SHOWN_CHARS = 500


class Limits(NamedTuple):
    """The sandbox's limits on the eval command. 0 is no limit on time or memory."""

    timeout_s: float
    memory_mb: int
    output_bytes: int


class ScoreError(InvalidError):
    """The command printed what is not one score for each case."""


def _variables(session: Session, run_id: str) -> dict[str, str]:
    # A score that waits in a buffer would be lost by an interruption.
    own = {"AG_DIR": session.folder, "AG_RUN": run_id, "PYTHONUNBUFFERED": "1"}
    return session.variables | Scope(session).for_bystander() | own


def gate_fault(session: Session, run_id: str, command: str, change: str) -> str | None:
    """Run a `--gate` command on the change, and return why it refuses, or None."""
    settings = session.settings
    body = Body(settings.behavior_timeout_s, settings.behavior_max_output)
    try:
        body.run(["sh", "-c", command], change.encode(), _variables(session, run_id), lambda: None)
    except BodyError as cause:
        said = in_bytes(bytes(body.output), settings.secrets).decode(errors="replace").strip() or body.stderr
        return f"{cause}: {said[-_SHOWN_CHARS:]}".removesuffix(": ")
    return None


class Evaluation(Body):
    """One execution of the eval command. `record` is given scores as soon as they are printed.

    `results` has each line that it has printed, by the id of its case.
    """

    def __init__(
        self, cases: dict[str, str], limits: Limits | None, record: Callable[[dict[str, float]], None]
    ) -> None:
        self._limits = limits or Limits(0, 0, (16 << 20) + _BYTES_PER_CASE * len(cases))
        super().__init__(self._limits.timeout_s, self._limits.output_bytes)
        self._cases = cases
        self._record = record
        self.results: dict[str, str] = {}
        self._read_until = self._line = self._printed = 0
        self._counts_stderr = limits is not None
        self._mistake: ScoreError | None = None

    def fault(self, session: Session, run_id: str, command: str) -> str | None:
        """Run the command, and return how it failed, or None. Raises ScoreError if it succeeded with bad scores."""
        if megabytes := self._limits.memory_mb:
            command = f"ulimit -d {megabytes << 10} 2>/dev/null\n{command}"
        stdin = "".join(f"{line}\n" for line in self._cases.values()).encode(errors="backslashreplace")
        try:
            self.run(["sh", "-c", command], stdin, _variables(session, run_id), lambda: None)
        except BodyError as cause:
            reason = str(cause).removeprefix("timeout: ").partition(" (AG_")[0]
            return f"{reason}: {self.stderr[-_SHOWN_CHARS:]}".removesuffix(": ")
        self._take(len(self.output))
        if self._mistake:
            raise self._mistake
        if missing := [case_id for case_id in self._cases if case_id not in self.results]:
            more = f" and {len(missing) - 1} more" if len(missing) > 1 else ""
            raise ScoreError(f"the eval command gave no score for the case {quoted(missing[0])}{more}")
        return None

    def keep(self, chunk: bytes, is_output: bool) -> None:
        self._printed += len(chunk) * (is_output or self._counts_stderr)
        if self._printed > self._limits.output_bytes:
            raise BodyError(f"more than {self._limits.output_bytes} bytes of output")
        super().keep(chunk, is_output)
        if is_output and b"\n" in chunk:
            self._take(self.output.rfind(b"\n"))

    def _take(self, until: int) -> None:
        text, self._read_until = self.output[self._read_until : until].decode(errors="replace"), until + 1
        scores: dict[str, float] = {}
        # After a mistake the command runs on, since it may yet break a limit, which says more.
        for line in () if self._mistake else text.split("\n"):
            self._line += 1
            try:
                scores |= self._score_in(line.strip("\ufeff \t\r"))
            except InvalidError as error:
                hint = 'it prints a line such as {"id":"c1","score":1} for each case, and anything else on stderr'
                self._mistake = ScoreError(f"the eval command's line {self._line}: {error}", hint=hint)
                break
        if scores:
            self._record(scores)

    def _score_in(self, line: str) -> dict[str, float]:
        try:
            value = parse(line) if line else None
        except JsonError as fault:
            raise InvalidError(f"invalid JSON: {fault.reason}, in {quoted(line)}") from None
        if not line or (line.startswith('{"run":"') and '"score":' not in line):  # what its own emits answer
            return {}
        if not isinstance(value, Pairs):
            raise validate.refuse("it", "a JSON object", value)
        fields = fields_of(value, ("id", "score"), "")
        if (case_id := id_of(fields)) not in self._cases:
            raise InvalidError(f"it scores {quoted(case_id)}, which is not among the cases on its stdin")
        if case_id in self.results:
            raise InvalidError(f"it scores the case {quoted(case_id)} twice")
        if not isinstance(score := fields.get("score"), Number) or abs(float(score)) > _LARGEST_SCORE:
            raise validate.refuse(f"the score of {quoted(case_id)}", "a number of at most 1e15", score)
        self.results[case_id] = line
        return {case_id: float(score)}
