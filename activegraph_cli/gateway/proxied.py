"""The note of what --http has changed in a script's environment, by which that is undone for an inner script."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

from activegraph_cli.errors import InvalidError
from activegraph_cli.steps.sender import PROXIED

if TYPE_CHECKING:
    from collections.abc import Mapping

    from activegraph_cli.gateway.hosts import Hosts


def with_note(variables: dict[str, str], environment: Mapping[str, str], hosts: Hosts) -> dict[str, str]:
    """The variables that are about to be set in this environment, and the one that says what they were."""
    before = {name: environment[name] for name in variables if name in environment}
    note = {"hosts": hosts.patterns, "expression": hosts.expression, "set": variables, "before": before}
    return variables | {PROXIED: json.dumps(note, separators=(",", ":"), ensure_ascii=False)}


def without_proxy(environment: Mapping[str, str]) -> dict[str, str]:
    """An environment as it was before, except for what the script has changed itself."""
    restored = {name: value for name, value in environment.items() if name != PROXIED}
    before = _part(environment, "before", dict)
    for name, value in _part(environment, "set", dict).items():
        if restored.get(name) == value:
            del restored[name]
            restored |= {name: str(before[name])} if name in before else {}
    return restored


def hosts_around(environment: Mapping[str, str]) -> list[str]:
    """The patterns of the script that has this environment."""
    return list(map(str, _part(environment, "hosts", list)))


def _part(environment: Mapping[str, str], name: str, kind: type) -> Any:
    try:
        return kind(json.loads(environment.get(PROXIED) or "{}").get(name, ()))
    except (ValueError, TypeError, AttributeError):
        raise InvalidError(f"{PROXIED} is not as exec sets it", hint="unset it") from None
