"""Telling whether a signal was sent to this process alone, or to its whole group. The system does not say."""

from __future__ import annotations

import math
import subprocess
import time

# How long a sender may take to come to all members of the group, as `timeout` and systemd do one by one.
_SENDING_S = 0.1


class Witness:
    """Within `with`, an idle process in our group, which a signal to that group ends."""

    def __enter__(self) -> Witness:
        self._seen_at = -math.inf
        self._is_asked = False
        self._start()
        return self

    def __exit__(self, *_: object) -> None:
        with self._process:
            self._process.kill()

    def has_seen_signal(self) -> bool:
        """Whether the signal that has just come reached the group too, or only repeats another."""
        if self._is_asked or time.monotonic() < self._seen_at + _SENDING_S:
            return True
        self._is_asked = True
        try:
            self._process.wait(_SENDING_S)
        except subprocess.TimeoutExpired:
            return False
        else:
            self.__exit__()
            self._start()
            self._seen_at = time.monotonic()
            return True
        finally:
            self._is_asked = False

    def _start(self) -> None:
        # Its pipe ends it if we are killed.
        quiet = subprocess.DEVNULL
        self._process = subprocess.Popen(
            ["/bin/sh", "-c", "read -r _"], stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, env={}
        )
