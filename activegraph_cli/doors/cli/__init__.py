"""The command line."""

import time

# The earliest moment that is known to belong to this command.
IMPORTED_AT = time.monotonic()
