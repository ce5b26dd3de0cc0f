"""So that CI stays within ten minutes, slow tests run at a smaller size or not at all, unless THOROUGH=1 is set."""

import os


def sized(quick, thorough):
    return thorough if os.environ.get("THOROUGH") == "1" else quick
