"""Adds the bundled packs of a released commit to activegraph_cli/packformat/released.zip.

usage: python scripts/keep_released_packs.py COMMIT
"""

import subprocess
import sys
import tempfile
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from activegraph_cli.packformat.content import MANIFEST, hash_of, read_folder
from activegraph_cli.packformat.released import ARCHIVE


def main(commit: str) -> None:
    tar = subprocess.check_output(["git", "archive", f"{commit}:activegraph_cli/packs"], cwd=Path(__file__).parents[1])
    with tempfile.TemporaryDirectory() as folder, ZipFile(ARCHIVE, "a") as archive:
        subprocess.run(["tar", "-x", "-C", folder], input=tar, check=True)
        for manifest in sorted(Path(folder).glob(f"*/{MANIFEST}")):
            files = read_folder(str(manifest.parent))
            for path, data in files.items():
                if (name := f"{hash_of(files)}/{path}") not in archive.namelist():
                    archive.writestr(ZipInfo(name), data, ZIP_DEFLATED)


if __name__ == "__main__":
    main(*sys.argv[1:])
