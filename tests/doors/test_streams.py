"""Waiting on descriptors."""

import fcntl
import os
import resource

from activegraph_cli.doors.cli.streams import is_ready


def test_a_descriptor_over_1024_can_be_waited_on():
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(limits[0], 2048), limits[1]))
    low = os.pipe()
    reading, writing = (fcntl.fcntl(end, fcntl.F_DUPFD, 1100) for end in low)
    try:
        assert is_ready(writing, True, None)
        assert not is_ready(reading, False, 0)
        os.write(writing, b"x")
        assert is_ready(reading, False, 0)
    finally:
        for descriptor in (*low, reading, writing):
            os.close(descriptor)
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
