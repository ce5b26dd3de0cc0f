"""A run's rules: the packs, the budget and the approvals that its log says are in force."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from activegraph_cli.errors import UnauthorizedError, quoted
from activegraph_cli.jsontext import Number, Raw, dumps, member_texts, parse
from activegraph_cli.log.model import APPROVAL_REQUIRED, RULE_TYPES, STEP_KEY_PREFIX
from activegraph_cli.write.scope import Scope

if TYPE_CHECKING:
    from activegraph_cli.graph.spending import Spending
    from activegraph_cli.log.draft import Draft
    from activegraph_cli.log.model import Event, Run
    from activegraph_cli.packformat.loaded import Loaded
    from activegraph_cli.packformat.model import Pack
    from activegraph_cli.packformat.policies import Policies
    from activegraph_cli.session import Session

_MAX_CACHED = 64


class Enabled(NamedTuple):
    """A `pack.enabled` event. `settings` holds every setting in force, and `given` those that the operator chose."""

    name: str
    version: str
    hash: str
    settings: Raw
    given: Raw
    seq: int

    @classmethod
    def of(cls, event_payload: str, seq: int) -> Enabled:
        """Read the event's payload leniently, since an imported event may hold anything."""
        fields = member_texts(event_payload)
        name, version, content_hash = (str(parse(fields.get(key, '""'))) for key in ("name", "version", "hash"))
        settings, given = (
            Raw(text if (text := fields.get(key, ""))[:1] == "{" else "{}") for key in ("settings", "given")
        )
        return cls(name, version, content_hash, settings, given, seq)

    def described(self) -> dict[str, object]:
        return {"pack": self.name, "version": self.version, "hash": self.hash, "settings": self.settings}


def rules_of(session: Session, run: Run) -> Rules:
    """The run's current rules, from the session's cache if they have not changed."""
    seq = session.log.events.last(run, RULE_TYPES)
    known: Rules | None = session.rules.get(run.rid)
    if known is None or known.seq != seq:
        known = Rules(session, session.log.runs.get(run.id) if seq else run, seq)
        if seq:
            if len(session.rules) >= _MAX_CACHED:
                session.rules.clear()
            session.rules[run.rid] = known
    return known


def approvals_around(session: Session) -> list[str]:
    """The patterns of `exec --approve` on the runs whose script, call or body has started this command."""
    return [name for run in Scope(session).runs_around() for name in rules_of(session, run).approvals]


def is_recorded_step(session: Session, run: Run, draft: Draft) -> bool:
    """Whether a resumed script has yet to come to this change of the rules, which it made in an earlier attempt."""
    if (attempt := Scope(session).attempt_on(run)) is None:
        return False
    events = session.log.events
    for event in events.read(run, attempt.horizon(), types=(draft.type,)):
        if event.payload == draft.payload:
            idem = next(events.stored(run, event.seq - 1, event.seq))[4]
            if (idem or "").startswith(STEP_KEY_PREFIX):  # and not the operator's
                return True
    return False


class Rules:
    """A run's packs and limits as of the event `seq`, which is 0 for a run that has never had any.

    `approvals` are the patterns of `exec --approve`.
    """

    def __init__(self, session: Session, run: Run, seq: int) -> None:
        self.seq = seq
        self.enabled: dict[str, Enabled] = {}
        self.limits: dict[str, float] = {}
        self.approvals: list[str] = []
        self.budget_seq = self.budget_count = 0
        self._session = session
        self._run = run
        for event in session.log.events.read(run, 0, seq, RULE_TYPES) if seq else ():
            self._take(event)

    def _take(self, event: Event) -> None:
        if event.type == "budget.set":
            limits = parse(event.payload)
            self.limits = {name: int(n) if n.isdecimal() else float(n) for name, n in limits if isinstance(n, Number)}
            self.budget_seq, self.budget_count = event.seq, self.budget_count + 1
            return
        if event.type == APPROVAL_REQUIRED:
            names = dict(parse(event.payload)).get("names")
            self.approvals += map(str, names) if isinstance(names, list) else ()
            return
        pack = Enabled.of(event.payload, event.seq)
        self.enabled.pop(pack.name, None)
        if event.type == "pack.enabled":
            self.enabled[pack.name] = pack

    @cached_property
    def packs(self) -> list[Loaded]:
        """The run's packs. Raises if one is not installed, since nobody could then say what the run allows."""
        return [self.loaded(name) for name in self.enabled]

    def loaded(self, name: str) -> Loaded:
        from activegraph_cli.packformat.loaded import Loaded

        enabled, run_id = self.enabled[name], self._run.id
        if (pack := self.installed(name)) is None:
            missing = [other for other in self.enabled if self.installed(other) is None]
            line = " && ".join(map(self._command_to_load, missing))
            also = " and the others that are missing" if len(missing) > 1 else ""
            raise UnauthorizedError(
                f"run {run_id} has the pack {quoted(name)} ({enabled.hash[:12]}), which is not installed here",
                hint=f"`{line}` installs it{also}, and `pack-unload` goes on without it",
            )
        settings: str = enabled.settings
        if pack.command_settings:
            import json

            from activegraph_cli.jsontext.native import to_json
            from activegraph_cli.packformat.command_settings import trusted_only

            settings = to_json(trusted_only(self._session.log.packs, pack, json.loads(settings)), "settings")
        return Loaded(pack, settings, self._session.folder, run_id)

    def installed(self, name: str) -> Pack | None:
        """The run's pack of this name, if this host has the very files that the run loaded."""
        from activegraph_cli.packformat import sources

        wanted = self.enabled[name].hash
        pack = sources.installed(self._session, wanted)
        if pack is None and not self._session.log.is_shared:  # on a shared log, another host may have loaded it
            pack = sources.bundled(name)
        return pack if pack and (pack.name, pack.hash) == (name, wanted) else None

    def _command_to_load(self, name: str) -> str:
        import shlex

        from activegraph_cli.packformat import sources

        given = parse(self.enabled[name].given)
        settings = [f"--set={key}={value if type(value) is str else dumps(value)}" for key, value in given]
        source = name if sources.bundled(name) else "DIR"
        return shlex.join(["active-graph", "pack-load", "--run", self._run.id, source, *settings])

    @cached_property
    def hidden_kinds(self) -> frozenset[str]:
        """The kinds that the packs keep for themselves. A run can be read without its packs, and then has none."""
        try:
            return frozenset(kind for loaded in self.packs for kind in loaded.pack.hidden)
        except UnauthorizedError:
            return frozenset()

    @cached_property
    def policies(self) -> Policies:
        from activegraph_cli.packformat.policies import Policies

        return Policies(self.packs, self.approvals)

    @property
    def are_usable(self) -> bool:
        """Whether `policies` has been worked out already, so that reading it cannot raise."""
        return "policies" in vars(self)

    @cached_property
    def spending(self) -> Spending:
        from activegraph_cli.graph.spending import Spending

        return Spending(self._session.projection, self._run)
