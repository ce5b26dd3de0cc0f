"""The size of slow tests: small, so that `scripts/test` stays quick, or full with THOROUGH=1, as in CI."""

import os


def sized(quick, thorough):
    return thorough if os.environ.get("THOROUGH") == "1" else quick
