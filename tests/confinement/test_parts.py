"""What cannot be reached through the command here: macOS's profile, aarch64's filter, and a copy's limits."""

import errno
import os
import socket
import struct

import pytest

from activegraph_cli.confinement import copy, kernel, seatbelt, seccomp
from activegraph_cli.confinement.places import Places
from activegraph_cli.confinement.servers import PortableServers, host_of

NETSTAT = """Active Internet connections (including servers)
Proto Recv-Q Send-Q  Local Address          Foreign Address        (state)
tcp4       0      0  127.0.0.1.5432         *.*                    LISTEN
tcp6       0      0  ::1.631                *.*                    LISTEN
tcp46      0      0  *.8080                 *.*                    LISTEN
tcp4       0      0  127.0.0.1.50123        127.0.0.1.5432         ESTABLISHED
"""


def test_the_profile_for_macos():
    rules = seatbelt.network_rules(seatbelt.ports_in(NETSTAT), ["/tmp/s"])
    rules += seatbelt.file_rules(["/main/.git", '/Users/me/a "b") (allow\\'], ["/tmp/s"])
    assert seatbelt.profile(rules).splitlines() == [
        "(version 1)",
        "(allow default)",
        "(deny network-outbound)",
        '(allow network-outbound (remote ip "localhost:*"))',
        *(f'(deny network-outbound (remote ip "localhost:{port}"))' for port in (631, 5432, 8080)),
        '(allow network-outbound (remote unix-socket (subpath "/tmp/s")))',
        '(deny file-write* (subpath "/main/.git"))',
        r'(deny file-write* (subpath "/Users/me/a \"b\") (allow\\"))',
        '(allow file-write* (subpath "/tmp/s"))',
    ]


def test_own_servers_are_found_without_proc():
    servers, host = PortableServers([os.getpid()]), host_of("127.0.0.1")
    with socket.create_server(("127.0.0.1", 0)) as server:
        assert servers.has_port(0, "tcp", host, port := server.getsockname()[1])
    assert not servers.has_port(0, "tcp", host, port)


@pytest.mark.parametrize(("name", "connect", "sendto", "narrow"), [("x86_64", 42, 44, 359), ("aarch64", 203, 206, 281)])
def test_the_filter_holds_what_names_an_address(name, connect, sendto, narrow):
    machine = kernel.MACHINES[name]
    program = seccomp.program(machine, seccomp.SENDS + seccomp.RENAMES)

    def action(number, address=0, arch=machine.audit_arch):
        data, at, value = struct.pack("<iI7Q", number, arch, 0, 0, 0, 0, 0, address, 0), 0, 0
        while (step := program[at])[0] != 0x06:
            if step[0] == 0x20:
                (value,) = struct.unpack_from("<I", data, step[3])
            at += 1 + (0 if step[0] == 0x20 else step[1] if value == step[3] else step[2])
        return {0x7FFF0000: "allow", 0x7FC00000: "hold", 0x50000 | errno.ENOSYS: "lack"}[step[3]]

    assert [action(connect), action(sendto, 1), action(sendto, 1 << 32)] == ["hold"] * 3
    assert [action(sendto), action(0), action(connect, arch=3)] == ["allow"] * 3
    assert [action(425), action(narrow, arch=3)] == ["lack"] * 2


def test_what_is_past_a_copys_limit_is_linked(tmp_path, monkeypatch):
    monkeypatch.setattr(copy, "MAX_BYTES", 1 << 20)
    (folder := tmp_path / "work").mkdir()
    (folder / "small").write_text("x")
    (folder / "large").write_bytes(bytes(2 << 20))
    (made := copy.Copy(Places(str(folder)), root := str(tmp_path / "one"), [])).make()
    assert [os.path.islink(f"{root}{folder}/{name}") for name in ("small", "large")] == [False, True]
    assert made.left_out == [str(folder / "large")]
