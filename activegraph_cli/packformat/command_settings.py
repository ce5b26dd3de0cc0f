"""Settings that name commands. The log is data, so such a value counts only in a store whose operator has given it."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

from activegraph_cli.hashing import sha3

if TYPE_CHECKING:
    from collections.abc import Mapping

    from activegraph_cli.log.interface import InstalledPacks
    from activegraph_cli.packformat.model import Pack


def trust(packs: InstalledPacks, pack: Pack, given: Mapping[str, Any]) -> None:
    for key in given.keys() & pack.command_settings:
        packs.trust(_digest(pack, key, given[key]))


def trusted_only(packs: InstalledPacks, pack: Pack, settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings, with the default in the place of each command that was not given here."""
    return {
        key: value
        if key not in pack.command_settings or packs.trusts(_digest(pack, key, value))
        else pack.settings[key]
        for key, value in settings.items()
    }


def _digest(pack: Pack, key: str, value: object) -> str:
    return sha3(json.dumps([pack.name, key, value], sort_keys=True).encode()).hex()
