"""The commands that load, list, create and run packs."""

from __future__ import annotations

from activegraph_cli.commands import MODULES
from activegraph_cli.commands.declare import EVERY_DOOR, LOCAL, Handover, Param, Text, command, run_named, run_option
from activegraph_cli.errors import InvalidError
from activegraph_cli.jsontext import dumps
from activegraph_cli.log import validate
from activegraph_cli.write.scope import Scope

TYPE_CHECKING = False
if TYPE_CHECKING:
    from activegraph_cli.commands.declare import Result
    from activegraph_cli.session import Session


@command(
    "pack-load",
    run_option(),
    Param(
        "PACK",
        "A folder, a bundled pack's name, or a git URL, which may end in #REF or #REF:FOLDER.",
        kind="path",
        required=True,
    ),
    Param("--set KEY=VALUE", "A setting, in the place of its default or earlier value.", name="settings", repeats=True),
    Param("--replace NAME", "Unload this pack in the same step."),
    example="pack-load --run $R planner",
    doors=("cli", "python"),
)
def pack_load(session: Session, run: str, pack: str, settings: list[str], replace: str | None) -> Result:
    """Install a pack in the store, and load it into a run.

    The event holds its content hash and its settings, so forks inherit it. It takes the place of another version of
    itself, keeps the settings that it was given before, and brings the bundled packs that it needs. Loading the same
    again changes nothing. A script under exec cannot load a pack so as to lift one of the run's policies.
    """
    from activegraph_cli.packformat import sources
    from activegraph_cli.write import pack_loading

    Scope(session).require_no_body("load a pack")
    session.log.runs.get(run)
    found = sources.fetch(session, pack)
    if found.commands and found.name in MODULES:
        session.warn(f"{found.name} is a built-in command, so the pack's own need `pack-run {found.name} -- COMMAND`")
    return pack_loading.load(session, run, found, pack_loading.given_settings(found, settings), replace)


@command(
    "pack-unload",
    run_option(),
    Param("NAME", "The pack.", required=True),
    example="pack-load --run $R planner && active-graph pack-unload --run $R planner",
    doors=LOCAL,
)
def pack_unload(session: Session, run: str, name: str) -> Result:
    """Unload a pack from a run. What it wrote stays in the log."""
    from activegraph_cli.write import pack_loading

    Scope(session).require_operator("unload a pack")
    return pack_loading.unload(session, run, name)


@command(
    "packs",
    Param("--run RUN", "The run. The default is AG_RUN.", validate.run_name, setting="run"),
    Param("--available", "List the bundled and the installed packs instead, as without a run."),
    example="packs --available",
    reads_store=True,
    doors=EVERY_DOOR,
    lists="packs",
)
def packs(session: Session, run: str | None, available: bool) -> Result:
    """List a run's packs, or those that could be loaded."""
    from activegraph_cli.write import pack_listing

    return [
        dumps(pack)
        for pack in (pack_listing.of_run(session, run) if run and not available else pack_listing.available(session))
    ]


@command(
    "pack-new",
    Param("DIR", "The folder, which is made if it is not there.", kind="path", name="folder", required=True),
    Param("--name NAME", "The pack's name. The default is the folder's."),
    example="pack-new notes",
)
def pack_new(session: Session, folder: str, name: str | None) -> Result:
    """Write a small pack that works as it is."""
    from activegraph_cli.packformat.scaffold import write_scaffold

    return write_scaffold(session.caller.absolute(folder), name)


@command(
    "pack-run",
    Param("PACK", "The pack: the run's, or else a bundled or an installed one.", required=True),
    Param("--run RUN", "The run, which the command gets as AG_RUN. The default is AG_RUN.", setting="run"),
    Param(
        "-- COMMAND...",
        "Its command and that one's arguments. Without any, its commands are listed.",
        kind="path",
        name="words",
    ),
    example="pack-run planner",
)
def pack_run(session: Session, pack: str, run: str | None, words: list[str]) -> Result:
    """Run a pack's own command. `active-graph PACK COMMAND` is short for it."""
    from activegraph_cli.commands import manual
    from activegraph_cli.packformat import sources
    from activegraph_cli.write import pack_listing

    if run and (run == validate.LAST or run.startswith(validate.KEY_PREFIX)):
        run = run_named(session, run)
    if (found := pack_listing.by_name(session, pack, run or "")) is None:
        raise manual.unknown("command", pack, [*MODULES, *sources.bundled_folders()])
    (loaded, is_in_run), known = found, found[0].pack.commands
    if not words or words[0] in ("-h", "--help"):
        listed = manual.columns(((name, spec.help) for name, spec in known.items()), 15) or "  (none)"
        usage = f"usage: active-graph {pack} COMMAND [--run RUN] [ARGUMENTS]"
        return Text("\n\n".join(filter(None, [usage, loaded.pack.description, f"Commands:\n{listed}"])))
    if words[0] not in known:
        raise manual.unknown(f"{pack} command", words[0], known, f"`active-graph {pack}` lists them")
    if known[words[0]].needs_run and not is_in_run and not {"-h", "--help"} & {*words}:
        if not run:
            raise InvalidError("--run is missing", hint="give it, or set AG_RUN")
        session.log.runs.get(validate.run_id(run))
        raise InvalidError(f"run {run} has not loaded {pack}", hint=f"`active-graph pack-load --run {run} {pack}` does")
    return Handover("pack", loaded=loaded, name=words[0], args=words[1:])
