"""Long tests run at a smaller size, so that CI stays within ten minutes. THOROUGH=1 runs them at their full one."""

import os


def sized(quick, thorough):
    return thorough if os.environ.get("THOROUGH") == "1" else quick
