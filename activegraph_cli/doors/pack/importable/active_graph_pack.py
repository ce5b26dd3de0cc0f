"""The package whose modules are a pack's files.

It is found through `sys.path`, which `multiprocessing` passes on, so that a spawned process can import them too.
"""

import os

__path__ = [os.environ["AG_PACK_DIR"]]
