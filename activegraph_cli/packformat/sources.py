"""Where a pack comes from: a folder, a git repository, this program, or the store."""

from __future__ import annotations

import os
import re
from typing import TYPE_CHECKING

from activegraph_cli.errors import Error, InvalidError, quoted
from activegraph_cli.packformat.content import MANIFEST, Installed, hash_of, read_folder
from activegraph_cli.packformat.manifest import read_pack
from activegraph_cli.packformat.table import did_you_mean

if TYPE_CHECKING:
    from activegraph_cli.packformat.model import Pack
    from activegraph_cli.session import Session

_BUNDLED = os.path.join(os.path.dirname(os.path.dirname(__file__)), "packs")
_GIT_URL = re.compile(r"(https?|ssh|git|file)://|[\w.-]+@[\w.-]+:")
_GIT_TIMEOUT_S = 300


def bundled_folders() -> dict[str, str]:
    folders = {name.replace("_", "-"): os.path.join(_BUNDLED, name) for name in sorted(os.listdir(_BUNDLED))}
    return {name: folder for name, folder in folders.items() if os.path.isfile(os.path.join(folder, MANIFEST))}


def in_folder(folder: str) -> Pack:
    files = read_folder(folder)
    return read_pack(files, hash_of(files))


def bundled(name: str) -> Pack | None:
    folder = bundled_folders().get(name)
    return in_folder(folder) if folder else None


def installed(session: Session, content_hash: str) -> Pack | None:
    """The pack with this hash, if the store has it."""
    files = Installed(session.log.packs, content_hash)
    return read_pack(files, content_hash) if files else None


def fetch(session: Session, source: str) -> Pack:
    is_folder = os.path.exists(os.path.join(session.caller.absolute(source), MANIFEST))
    pack = (None if is_folder else bundled(source)) or _vetted(session, source)
    return stand_in(session, pack.name) or pack


def stand_in(session: Session, name: str) -> Pack | None:
    """The pack that `check --pack` has put in the place of this one."""
    packs = (installed(session, content_hash) for content_hash in session.settings.stand_ins.split())
    return next((pack for pack in packs if pack and pack.name == name), None)


def _vetted(session: Session, source: str) -> Pack:
    from activegraph_cli.packformat.vetting import vet

    folder, is_url = session.caller.absolute(source), _GIT_URL.match(source)
    if os.path.basename(folder) == MANIFEST and os.path.isfile(folder):
        folder = os.path.dirname(folder)
    if not is_url and not (source and os.path.isdir(folder)):
        message = f"{quoted(source)} is no folder, no git URL and no bundled pack"
        raise InvalidError(message, hint=did_you_mean(source, bundled_folders()))
    try:
        is_bare = source.endswith(".git") and not os.path.exists(os.path.join(folder, MANIFEST))
        vet(pack := _cloned(session, source) if is_url else _cloned(session, folder) if is_bare else in_folder(folder))
    except Error as error:
        error.message = re.sub(r"(?<=://)[^/@\s]+@", "", f"{source}: {error.message}")  # a URL may hold a password
        raise
    return pack


def _cloned(session: Session, source: str) -> Pack:
    """Read a pack from git. `source` is URL, URL#REF, URL#REF:FOLDER or URL#:FOLDER."""
    import subprocess
    import tempfile

    url, _, fragment = source.partition("#")
    ref, _, below = fragment.partition(":")
    environment = session.variables | ({} if os.isatty(0) else {"GIT_TERMINAL_PROMPT": "0"})
    with tempfile.TemporaryDirectory(prefix="active-graph-pack-") as clone:
        for step in (
            ["init", "-q"],
            ["fetch", "-q", "--depth=1", "--", url, ref or "HEAD"],
            ["checkout", "-q", "FETCH_HEAD"],
        ):
            try:
                done = subprocess.run(
                    ["git", f"--git-dir={clone}/.git", f"--work-tree={clone}", *step],
                    env=environment,
                    stdin=subprocess.DEVNULL,
                    capture_output=True,
                    timeout=_GIT_TIMEOUT_S,
                    start_new_session=not os.isatty(0),  # or ssh would prompt on the controlling terminal
                    check=False,
                )
            except FileNotFoundError:
                raise InvalidError("git is not installed") from None
            except subprocess.TimeoutExpired:
                raise Error(f"git took more than {_GIT_TIMEOUT_S} s") from None
            if done.returncode:
                raise InvalidError(f"git cannot fetch it: {done.stderr.decode(errors='replace').strip()[:500]}")
        folder = os.path.realpath(os.path.join(clone, below))
        if not f"{folder}/".startswith(f"{os.path.realpath(clone)}/"):
            raise InvalidError(f"{quoted(below)} is outside the repository")
        return in_folder(folder)
