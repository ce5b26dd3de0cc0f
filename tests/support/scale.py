"""The size of slow tests: small, so that `scripts/test` stays quick, or full with THOROUGH=1, as in CI."""

import os

THOROUGH = os.environ.get("THOROUGH") == "1"


def sized(quick, thorough):
    return thorough if THOROUGH else quick
