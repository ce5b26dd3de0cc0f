"""Reading `pack.toml`. An unknown or useless key is an error, so that nothing is ignored in silence."""

from __future__ import annotations

import posixpath
import re
import tomllib
from typing import TYPE_CHECKING

from activegraph_cli.errors import InvalidError, quoted
from activegraph_cli.graph import view as views
from activegraph_cli.jsontext.native import to_json
from activegraph_cli.log import validate
from activegraph_cli.log.draft import parse_json
from activegraph_cli.packformat import model
from activegraph_cli.packformat.content import MANIFEST, as_text
from activegraph_cli.packformat.table import Table, did_you_mean

if TYPE_CHECKING:
    from collections.abc import Mapping

NAME = re.compile(r"[a-z][a-z0-9_-]{0,30}")
NAME_RULE = "a lower-case name of up to 31 characters from a-z 0-9 _ -"
_SECTIONS = "pack settings kinds prompts tools servers gates policies behaviors commands"
_PROGRAM = "run function timeout_s"
_LLM = "prompt system model schema tools max_turns max_tokens temperature emit"


def read_pack(files: Mapping[str, bytes], content_hash: str) -> model.Pack:
    try:
        return _ManifestReader(files).pack(content_hash)
    except (tomllib.TOMLDecodeError, RecursionError) as cause:
        raise InvalidError(f"{MANIFEST}: not valid TOML: {cause}") from None
    except InvalidError as error:
        raise error.at(MANIFEST) from None


class _ManifestReader:
    """Turns one `pack.toml` into a `Pack`, section by section."""

    def __init__(self, files: Mapping[str, bytes]) -> None:
        self._files = files
        self._root = root = Table(tomllib.loads(as_text(files[MANIFEST])), "", _SECTIONS)
        self._prompts = {name: self._prompt(table) for name, table in self._named("prompts", "text file").items()}
        self._tools = {
            name: model.ToolSpec(
                table.text("description", ""),
                self._schema(table, "input"),
                self._program(table),
                table.flag("once", True),
            )
            for name, table in self._named("tools", f"description input once {_PROGRAM}").items()
        }
        self._servers = {
            name: self._server(table) for name, table in self._named("servers", "run url tools once timeout_s").items()
        }
        self._settings = root.table("settings").values
        self._gates = {
            name: model.GateSpec(_view(table, views.MAX_BYTES), self._program(table))
            for name, table in self._named("gates", f"view {_PROGRAM}").items()
        }
        known = "kind actions actors require gates reason when"
        self._policies = [self._policy(table) for table in root.listed("policies", known)]
        if unused := self._gates.keys() - {name for policy in self._policies for name in policy.gates}:
            raise InvalidError(f"gates.{min(unused)}: no policy has it among its gates, so it would never run")

    def pack(self, content_hash: str) -> model.Pack:
        head = self._root.table("pack", "name version description needs provides command_settings")
        for key in ("name", "needs", "provides"):
            for name in [head.text(key)] if key == "name" else head.texts(key):
                if not NAME.fullmatch(name):
                    raise head.fault(f"{key} must be {NAME_RULE}, not {quoted(name)}")
        if not re.fullmatch(r"[0-9][0-9A-Za-z.+-]{0,63}", head.text("version")):
            raise head.fault('version must be one such as "1.0.0"')
        to_json(self._settings, "settings")
        kinds = self._root.named("kinds", "schema description own_ids hidden")
        behaviors = self._named("behaviors", f"on match where absent after view llm {_PROGRAM}")
        pack = model.Pack(
            name=head.text("name"),
            version=head.text("version"),
            description=head.text("description", ""),
            hash=content_hash,
            files=self._files,
            needs=head.texts("needs"),
            provides=head.texts("provides"),
            settings=self._settings,
            command_settings=head.among("command_settings", self._settings),
            kinds={
                validate.word(name, "a kind"): self._schema(table, "schema") or "{}" for name, table in kinds.items()
            },
            own_ids=frozenset(name for name, table in kinds.items() if table.flag("own_ids")),
            hidden=frozenset(name for name, table in kinds.items() if table.flag("hidden")),
            prompts=self._prompts,
            tools=self._tools,
            servers=self._servers,
            gates=self._gates,
            policies=self._policies,
            behaviors={name: self._behavior(table) for name, table in behaviors.items()},
            commands={
                name: model.CommandSpec(table.text("help", ""), table.flag("needs_run"), self._program(table))
                for name, table in self._named("commands", "help needs_run run function").items()
            },
        )
        if twice := [name for name in pack.tool_names if pack.tool_names.count(name) > 1]:
            raise InvalidError(f"two tools or servers have the name {quoted(twice[0])}")
        return pack

    def _named(self, section: str, known: str) -> dict[str, Table]:
        for name, table in (found := self._root.named(section, known)).items():
            if not NAME.fullmatch(name):
                raise table.fault(f"its name must be {NAME_RULE}")
        return found

    def _file(self, table: Table, key: str) -> str:
        if (path := posixpath.normpath(table.text(key))) not in self._files:
            raise table.fault(f"{key}: the pack has no file {quoted(path)}")
        try:
            return as_text(self._files[path])
        except InvalidError as error:
            raise error.at(path) from None

    def _prompt(self, table: Table) -> str:
        return table.text("text") if table.one_of("text", "file") == "text" else self._file(table, "file")

    def _schema(self, table: Table, key: str) -> str | None:
        """A JSON Schema as text. The manifest gives it as a table, or as the name of a JSON file."""
        if isinstance(table.values.get(key), str):
            return parse_json(self._file(table, key), table.text(key))[1]
        return to_json(table.table(key).values, f"{table.place}.{key}") if key in table else None

    def _program(self, table: Table) -> model.Program:
        if table.one_of("run", "function") == "function":
            module, _, name = table.text("function").partition(":")
            if not all(part.isidentifier() for part in (*module.split("."), name)):
                raise table.fault('function must be MODULE:NAME, such as "steps:plan"')
            if (path := module.replace(".", "/") + ".py") not in self._files:
                raise table.fault(f"function: the pack has no file {path}")
        elif not isinstance(table.values["run"], list) or not any(table.texts("run")[:1]):
            raise table.fault('run must be a program and its arguments, such as ["sh", "step.sh"]')
        elif (program := table.texts("run")[0]).startswith("./") and posixpath.normpath(program) not in self._files:
            raise table.fault(f"run: the pack has no file {quoted(program)}")
        return model.Program(table.texts("run"), table.text("function", ""), table.number("timeout_s"))

    def _server(self, table: Table) -> model.ServerSpec:
        if table.one_of("run", "url") == "run":
            return model.ServerSpec(self._program(table), "", table.texts("tools"), table.flag("once", True))
        if not table.text("url").startswith(("http://", "https://")):
            raise table.fault("url must start with http:// or https://")
        return model.ServerSpec(
            model.Program([], "", table.number("timeout_s")),
            table.text("url"),
            table.texts("tools"),
            table.flag("once", True),
        )

    def _policy(self, table: Table) -> model.Policy:
        gates = table.among("gates", self._gates)
        require = table.text("require", "gates" if gates else None)
        table.among("require", ("allow", "deny", "approval", "gates"))
        if bool(gates) != (require == "gates") and require != "approval":
            raise table.fault(f"gates do not go with require = {quoted(require)}" if gates else "gates is missing")
        for key in ("kind", "actions", "actors"):
            if key in table and not (table.texts(key) and all(table.texts(key))):
                raise table.fault(
                    f"{key} is empty, so the policy would cover nothing", hint="leave it out to cover all"
                )
        actions = list(dict.fromkeys(table.among("actions", model.ACTIONS) or model.ACTIONS))
        for kind in table.texts("kind") if set(actions) <= set(model.OBJECT_ACTIONS) else ():
            if not re.fullmatch(r"[a-z0-9_*?\[\]!-]+", kind):
                raise table.fault(f"kind: no object's kind can be {quoted(kind)}")
        for actor in table.texts("actors"):
            if not re.fullmatch(r"[a-z0-9_:.*?\[\]!-]+", actor):
                raise table.fault(f"actors: no actor can be {quoted(actor)}, since actors are in lower case")
        kinds, actors = table.texts("kind") or ["*"], table.texts("actors") or ["*"]
        for name in self._servers.keys() & kinds if "call" in actions else ():
            if not self._servers[name].tools:
                raise table.fault(
                    f"kind: {name} is a server that lists no tools", hint="list them, or name the tools here"
                )
            kinds = [*kinds, *self._servers[name].tools]
        kinds = [
            kind for kind in kinds if kind not in self._servers or actions != ["call"]
        ]  # listing them does nothing
        table.among("when", [name for name, default in self._settings.items() if isinstance(default, bool)])
        return model.Policy(kinds, actions, actors, require, gates, table.text("reason", ""), table.text("when", ""))

    def _behavior(self, table: Table) -> model.BehaviorSpec:
        is_llm = table.one_of("run", "function", "llm") == "llm"
        return model.BehaviorSpec(
            on=validate.event_type(table.text("on"), f"{table.place}: on"),
            match=table.text("match", ""),
            where=table.text("where", ""),
            absent=table.texts("absent"),
            after=table.whole("after", 0),
            view=_view(table, views.DEFAULT_BYTES),
            program=model.Program([], "", table.number("timeout_s") or 0) if is_llm else self._program(table),
            llm=self._llm(table.table("llm", _LLM)) if is_llm else None,
        )

    def _llm(self, table: Table) -> model.Llm:
        for key in ("prompt", "system"):
            if (key in table or key == "prompt") and (name := table.text(key)) not in self._prompts:
                raise table.fault(
                    f"{key}: there is no [prompts] entry {quoted(name)}", did_you_mean(name, self._prompts)
                )
        if "max_turns" in table and not table.texts("tools"):
            raise table.fault("max_turns needs tools")
        lines = table.listed("emit", "type payload as caused_by for_each")
        for line in lines:
            validate.writable_type(line.text("type"))
            to_json(line.table("payload").values, f"{line.place}.payload")
        return model.Llm(
            prompt=self._prompts[table.text("prompt")],
            system=self._prompts.get(table.text("system", ""), ""),
            model=table.text("model", ""),
            schema=self._schema(table, "schema"),
            # A server's tools are not known until it is asked.
            tools=table.texts("tools") if self._servers else table.among("tools", self._tools),
            max_turns=table.whole("max_turns", 6, 1, 1000),
            max_tokens=table.whole("max_tokens", 0, 1) or None,
            temperature=table.number("temperature"),
            emit=[{"payload": {}} | line.values | {"for_each": line.text("for_each", "")} for line in lines],
        )


def _view(owner: Table, default_bytes: int) -> views.View | None:
    if "view" not in owner:
        return None
    table = owner.table("view", "kinds depth recent max_bytes")
    return views.View(
        [validate.word(kind, f"{table.place}: a kind") for kind in table.texts("kinds")],
        table.whole("depth", 0) if "depth" in table else None,
        table.whole("recent", 0),
        table.whole("max_bytes", default_bytes, views.MIN_BYTES, views.MAX_BYTES),
    )
