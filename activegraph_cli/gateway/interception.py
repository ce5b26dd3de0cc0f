"""What the gateway needs in order to be a script's proxy, and the variables that make the script use it."""

from __future__ import annotations

import os
import re
from contextlib import contextmanager
from typing import TYPE_CHECKING

from activegraph_cli.db.scratch import folder as scratch_folder
from activegraph_cli.gateway.authority import Authority
from activegraph_cli.gateway.hosts import Hosts
from activegraph_cli.gateway.proxied import with_note
from activegraph_cli.gateway.trust import write_bundles
from activegraph_cli.llm.endpoint import PROXIES, TUNNEL, exempt_in, first_set, proxy_in
from activegraph_cli.steps.sender import UNRECORDED, Sender, proxy_url

if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping

    from activegraph_cli.confinement.ladder import Confinement

_FOR_NODE = os.path.join(os.path.dirname(__file__), "node_proxy.cjs")


@contextmanager
def intercepting(patterns: list[str], confinement: Confinement | None) -> Iterator[Interception]:
    with scratch_folder() as folder:
        yield Interception(Hosts(patterns), folder, confinement)


class Interception:
    """The `hosts` of one attempt, and its `authority`. `confinement` is that of the script, if it has one."""

    def __init__(self, hosts: Hosts, folder: str, confinement: Confinement | None) -> None:
        self.hosts = hosts
        self.authority = Authority(folder)
        self.confinement = confinement
        self._folder = folder

    def variables(self, address: str, environment: Mapping[str, str]) -> dict[str, str]:
        """Those to set in a script's environment, for the gateway at this address."""
        for scheme in ("http", "https"):
            proxy_in(environment, scheme)  # one that the gateway cannot use is refused before the script starts
        proxy, exempt = proxy_url(address), self._exempt(environment)
        variables = dict.fromkeys(("http_proxy", "HTTP_PROXY", "https_proxy", "HTTPS_PROXY"), proxy)
        variables |= {"no_proxy": exempt, "NO_PROXY": exempt, TUNNEL: proxy_url(address, Sender(UNRECORDED))}
        preload = re.sub(r'(["\\])', r"\\\1", _FOR_NODE)
        variables["NODE_OPTIONS"] = f'{environment.get("NODE_OPTIONS", "")} --require "{preload}"'.lstrip()
        variables["NODE_USE_ENV_PROXY"] = "1"
        variables |= write_bundles(environment, self.authority.certificate, self._folder)
        return with_note(variables, environment, self.hosts)

    def _exempt(self, environment: Mapping[str, str]) -> str:
        """The script's NO_PROXY. The gateway itself obeys the entries that are left out of it."""
        local = ["127.0.0.1"] if first_set(environment, *PROXIES) else ["127.0.0.1", "localhost"]
        entries = dict.fromkeys([*exempt_in(environment), *local])
        return ",".join(entry for entry in entries if not self.hosts.may_be_exempted_by(entry))
