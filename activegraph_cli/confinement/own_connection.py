"""Connecting to a server of a confined script, in that script's name."""

from __future__ import annotations

import ipaddress
import os
import socket

from activegraph_cli.confinement import passes

_CONNECT_S = 10


def loopback_addresses(host: str) -> list[str]:
    """Those that a host stands for, without a look-up. Any other host has none."""
    if host.rpartition(".")[2] == "localhost":
        return ["127.0.0.1", "::1"]
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return []
    return [host] if address.is_loopback or address.is_unspecified else []


def connected(addresses: list[str], port: int, passes_folder: str) -> socket.socket:
    """A connection to the first address that takes one. No pass that this process holds is used for it."""
    faults = []
    for address in addresses:
        made = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET)
        made.settimeout(_CONNECT_S)
        if os.path.isabs(passes_folder):
            passes.bar(passes_folder, passes.CONNECTING, is_barred=True)
        try:
            made.connect((address, port))
        except OSError as fault:
            made.close()
            faults.append(fault)
        else:
            return made
    raise faults[0]
