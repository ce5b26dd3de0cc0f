"""Loading and unloading a run's packs. A command's events are stored together, or none is."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

from activegraph_cli.errors import InvalidError, quoted
from activegraph_cli.jsontext import Raw, dumps
from activegraph_cli.jsontext.compare import same_value
from activegraph_cli.jsontext.native import to_json
from activegraph_cli.log.draft import Draft, check_size
from activegraph_cli.log.model import RULE_TYPES
from activegraph_cli.log.spool import Spool
from activegraph_cli.packformat import command_settings, sources
from activegraph_cli.packformat.table import did_you_mean
from activegraph_cli.redaction import first_named, in_json
from activegraph_cli.write.lifecycle import require_live
from activegraph_cli.write.optimistic import until_unmoved
from activegraph_cli.write.pack_limits import lifts_a_limit
from activegraph_cli.write.rules import Enabled, is_recorded_step, rules_of
from activegraph_cli.write.run_writer import RunWriter
from activegraph_cli.write.scope import Scope

if TYPE_CHECKING:
    from collections.abc import Mapping

    from activegraph_cli.graph.changes import Fields
    from activegraph_cli.log.model import Run
    from activegraph_cli.packformat.model import Pack
    from activegraph_cli.session import Session
    from activegraph_cli.write.rules import Rules

# Settings are passed in one environment variable, which Linux limits to 128 KiB.
_MAX_SETTINGS_BYTES = 64 << 10
_TYPE_NAMES = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    list: "a JSON array",
    dict: "a JSON object",
}


def given_settings(pack: Pack, assignments: list[str]) -> dict[str, Any]:
    """Parse `--set KEY=VALUE` options. Each value must have the type of the setting's default."""
    given: dict[str, Any] = {}
    for key, equals, text in (assignment.partition("=") for assignment in assignments):
        if not equals:
            raise InvalidError(f"a setting is KEY=VALUE, not {quoted(key)}")
        if key not in pack.settings:
            raise InvalidError(
                f"the pack {pack.name} has no setting {quoted(key)}", hint=did_you_mean(key, pack.settings)
            )
        wanted = type(pack.settings[key])
        try:
            given[key] = text if wanted is str else json.loads(text)
        except (ValueError, RecursionError):
            given[key] = None
        if not _has_type(given[key], wanted):
            raise InvalidError(f"the setting {key} must be {_TYPE_NAMES[wanted]}, not {quoted(text)}")
    return given


def _with_earlier(session: Session, pack: Pack, old: Enabled | None, given: Mapping[str, Any]) -> dict[str, Any]:
    """The given settings, and those that the run's pack of this name was given and that this version still has."""
    earlier = json.loads(old.given) if old else {}
    kept = {key: value for key, value in earlier.items() if key in pack.settings and key not in given}
    for key, value in kept.items():
        if not _has_type(value, wanted := type(pack.settings[key])):
            message = f"the setting {key} of the pack {pack.name} must now be {_TYPE_NAMES.get(wanted, 'text')}"
            raise InvalidError(message, hint=f"give it again, with --set {key}=VALUE")
    return command_settings.trusted_only(session.log.packs, pack, kept) | dict(given)


def _has_type(value: object, wanted: type) -> bool:
    return type(value) in (wanted, int if wanted is float else wanted)


def _in_force(pack: Pack, given: Mapping[str, Any]) -> str:
    return to_json({key: given.get(key, default) for key, default in pack.settings.items()}, "settings")


def require_may_load(session: Session, run: Run, pack: Pack, given: Mapping[str, Any]) -> None:
    """Refuse what `load` would refuse an agent, and change nothing."""
    rules = rules_of(session, run)
    settings = _in_force(pack, _with_earlier(session, pack, rules.enabled.get(pack.name), given))
    _require_limits_kept(session, rules, pack.name, pack, settings)


def _require_limits_kept(session: Session, rules: Rules, name: str, new: Pack | None, settings: str) -> None:
    if lifts_a_limit(rules, name, new, settings):
        Scope(session).require_operator(f"change the policies or gates of the pack {name}")


def enabling(session: Session, pack: Pack, given: Mapping[str, Any]) -> Draft:
    """Install a pack in the store, and return the event that loads it."""
    settings = _in_force(pack, given)
    check_size(settings, "settings", _MAX_SETTINGS_BYTES)
    _refuse_secrets(session.settings.secrets, pack, settings)
    session.open_log(create=True).packs.put(pack.name, pack.hash, pack.files)
    fields = {"name": pack.name, "version": pack.version, "hash": pack.hash, "settings": Raw(settings)}
    return Draft("pack.enabled", session.settings.redacted(dumps(fields | {"given": Raw(to_json(given, "settings"))})))


def _refuse_secrets(secrets: Mapping[str, str], pack: Pack, settings: str) -> None:
    """Refuse a pack whose files or settings hold a secret.

    Redaction cannot help: files are stored as they are, and a redacted setting would break the pack in silence.
    """
    hint = "let the pack's programs read it from the environment"
    for path, data in pack.files.items():
        if name := first_named(data.decode(errors="surrogateescape"), secrets):
            raise InvalidError(f"{path} of the pack {pack.name} holds the value of {name}", hint=hint)
    if variable := first_named(settings, secrets):
        raise InvalidError(f"a setting of the pack {pack.name} holds the value of {variable}", hint=hint)
    if in_json(settings, {}) != settings:
        raise InvalidError(f"a setting of the pack {pack.name} holds a token or a password", hint=hint)


def load(session: Session, run_id: str, pack: Pack, given: Mapping[str, Any], replaced: str | None = None) -> Fields:
    def work() -> Fields:
        plan = _PackChanges(session, run_id)
        if replaced and replaced != pack.name:
            plan.remove(replaced)
        enabled = plan.add(pack, given)
        return {"run": run_id, **enabled.described(), **plan.carry_out(pack.name)}

    return until_unmoved(work)


def unload(session: Session, run_id: str, name: str) -> Fields:
    def work() -> Fields:
        plan = _PackChanges(session, run_id)
        plan.remove(name)
        return {"run": run_id, "pack": name, **plan.carry_out(name)}

    return until_unmoved(work)


class _PackChanges:
    """The loads and unloads of one command, which are checked together and then written as one batch."""

    def __init__(self, session: Session, run_id: str) -> None:
        self._session = session
        self._run = session.log.runs.get(run_id)
        require_live(session, self._run)
        self._head = session.log.events.head(self._run)
        self._rules = rules_of(session, Scope(session).visible_run(run_id))
        self._steps: list[tuple[str, Draft]] = []
        self._packs: dict[str, Pack | None] = {name: self._rules.installed(name) for name in self._rules.enabled}

    def remove(self, name: str) -> None:
        if name not in self._packs:
            raise InvalidError(f"run {self._run.id} has no pack {quoted(name)}", hint=did_you_mean(name, self._packs))
        del self._packs[name]
        self._steps.append(
            (name, Draft("pack.disabled", dumps({"name": name, "hash": self._rules.enabled[name].hash})))
        )

    def add(self, pack: Pack, given: Mapping[str, Any]) -> Enabled:
        self._packs[pack.name] = pack = self._as_first_loaded(pack)
        for need in pack.needs:
            if not self._having(need) and (default := sources.stand_in(self._session, need) or sources.bundled(need)):
                self.add(default, {})
        self._require_fit(pack)
        old = self._rules.enabled.get(pack.name)
        draft = enabling(self._session, pack, _with_earlier(self._session, pack, old, given))
        command_settings.trust(self._session.log.packs, pack, given)
        new = Enabled.of(draft.payload, 0)
        if not (old and old.hash == new.hash and same_value(old.settings, new.settings)):
            self._steps.append((pack.name, draft))
        return new

    def _as_first_loaded(self, pack: Pack) -> Pack:
        """A script that is resumed or checked after an upgrade gets the bundled pack that it had loaded."""
        session, attempt = self._session, Scope(self._session).attempt_on(self._run)
        if attempt is None or sources.stand_in(session, pack.name):
            return pack
        recorded, after = attempt.still_to_come()
        for event in session.log.events.read(recorded, after, types=("pack.enabled",)):
            if (first := Enabled.of(event.payload, event.seq)).name == pack.name:
                is_bundled = first.hash != pack.hash and (own := sources.bundled(pack.name)) and own.hash == pack.hash
                return (is_bundled and sources.installed(session, first.hash)) or pack
        return pack

    def carry_out(self, name: str) -> Fields:
        """Write the plan's events. `name` is the pack that was asked for, and the result lists the others."""
        for pack in filter(None, self._packs.values()):
            self._require_needs(pack)
        if not self._steps:
            return {"seq": self._rules.enabled[name].seq, "unchanged": True}
        self._require_no_limit_lifted()
        spool = Spool(self._session.folder, [draft for _, draft in self._steps])
        receipt = RunWriter(self._session, self._run).write_for_caller(spool, [(self._head, RULE_TYPES)])
        assert receipt, "no body gets this far"
        others = {
            field: names
            for field, type in (("also_loaded", "pack.enabled"), ("unloaded", "pack.disabled"))
            if (names := [other for other, draft in self._steps if draft.type == type and other != name])
        }
        return {"seq": receipt.seq, **others}

    def _require_no_limit_lifted(self) -> None:
        """A resumed script sees the packs that it had then, but a new event would change those that the run has now."""
        session = self._session
        for name, draft in self._steps:
            if not is_recorded_step(session, self._run, draft):
                new = self._packs[name] if draft.type == "pack.enabled" else None
                settings = Enabled.of(draft.payload, 0).settings
                _require_limits_kept(session, rules_of(session, self._run), name, new, settings)

    def _having(self, role: str) -> list[str]:
        """The packs that fill a role. One that is not installed is taken to be like the bundled one of its name."""
        known = {name: pack or sources.bundled(name) for name, pack in self._packs.items()}
        return [name for name, pack in known.items() if role in (pack.roles if pack else [name])]

    def _require_needs(self, pack: Pack) -> None:
        for need in pack.needs:
            if not self._having(need):
                hint = f"load {need} before {pack.name}, and unload it after; `pack-load --replace` swaps it"
                raise InvalidError(f"the pack {pack.name} needs {need}", hint=hint)

    def _require_fit(self, pack: Pack) -> None:
        self._require_needs(pack)
        for other in filter(None, self._packs.values()):
            shared = [role for role in pack.roles if role in other.roles]
            shared += [f"the tool {name}" for name in pack.tool_names if name in other.tool_names]
            if shared and other is not pack:
                hint = f"--replace {other.name} swaps them"
                raise InvalidError(f"both {pack.name} and {other.name} provide {shared[0]}", hint=hint)
