"""Builds the one-file command: `build.py WORK TARGET`, run by scripts/build-binary in an environment of its own."""

import compileall
import hashlib
import os
import py_compile
import re
import shutil
import struct
import subprocess
import sys
import sysconfig
import zlib
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
CC = os.environ.get("CC", "cc")
C_FLAGS = ("-O2", "-Wall", "-Wextra", "-s")
PIP_INSTALL = (sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check")

# Of the standard library: what builds or tests Python, Tk, and modules that link to GPL libraries or to Kerberos.
LEFT_OUT = shutil.ignore_patterns(
    *("__pycache__", "site-packages", "dist-packages", "sitecustomize.py", "config-3*", "ensurepip"),
    *("test", "tests", "_test*", "_ctypes_test.*", "xx*"),
    *("tkinter", "_tkinter.*", "idlelib", "turtle.py", "turtledemo"),
    *("readline.*", "_gdbm.*", "_dbm.*", "nis.*"),
)
# These must match the machine's own loader, so they never travel.
GLIBC = re.compile(r"ld-linux.*|ld64\..*|lib(c|m|dl|rt|util|pthread|resolv)\.so\.\d+")


def run(*argv: str | Path, cwd: Path | None = None) -> str:
    done = subprocess.run(argv, cwd=cwd, stdout=subprocess.PIPE, text=True, check=False)
    if done.returncode:
        sys.exit(f"{done.stdout}The build stopped: {' '.join(map(str, argv))} exited with {done.returncode}.")
    return done.stdout


def check_machine(work: Path) -> None:
    if sys.platform != "linux":
        sys.exit("The binary is built on Linux only. Elsewhere, use `pipx install .`.")
    if missing := [tool for tool in (CC, "strip", "ldd") if not shutil.which(tool)]:
        sys.exit(f"The build needs {', '.join(missing)}. On Debian: apt-get install build-essential zlib1g-dev")
    if not (libpython().exists() and Path(sysconfig.get_path("include"), "Python.h").exists()):
        sys.exit("The build needs a Python with its headers and shared library (python3-dev). Set PYTHON to one.")
    probe = [CC, "-static", "-x", "c", "-", "-lz", "-o", str(work / "probe")]
    if subprocess.run(
        probe, input=b"#include <zlib.h>\nint main(void) { return !zlibVersion(); }", check=False
    ).returncode:
        sys.exit("The build needs the static libc and zlib. On Debian: apt-get install libc6-dev zlib1g-dev")


def libpython() -> Path:
    return Path(sysconfig.get_config_var("LIBDIR"), f"libpython{sysconfig.get_config_var('LDVERSION')}.so")


def add_python(tree: Path) -> None:
    shutil.copytree(sysconfig.get_path("stdlib"), tree / "stdlib", ignore=LEFT_OUT)
    (tree / "bin").mkdir()
    include = sysconfig.get_path("include")
    search = f"-Wl,-rpath,{libpython().parent}"
    run(CC, *C_FLAGS, "-I", include, HERE / "interpreter.c", libpython(), search, "-o", tree / "bin" / "python")


def add_package(tree: Path) -> None:
    """By way of the wheel, so that the binary holds just what an installed command does."""
    packages = tree / "packages"
    run(*PIP_INSTALL, "--no-compile", "--target", packages, ROOT)
    shutil.rmtree(packages / "bin", ignore_errors=True)
    for names_this_checkout in packages.glob("*.dist-info/direct_url.json"):
        names_this_checkout.unlink()
    shutil.copy(ROOT / "scripts" / "launcher", tree / "bin" / "active-graph")


def add_libraries(tree: Path) -> None:
    """Copies what the native code links to, and points it there, since LD_LIBRARY_PATH would leak to bodies."""
    libraries = tree / "lib"
    libraries.mkdir()
    pythons_own = [tree / "bin" / "python", *(tree / "stdlib").rglob("*.so")]
    for user in (*pythons_own, *(tree / "packages").rglob("*.so")):
        for name, found in re.findall(r"^\s*(\S+) => (.+?)(?: \(0x\w+\))?$", run("ldd", user), re.M):
            if found == "not found":
                sys.exit(f"{user.name} needs {name}, which this machine lacks.")
            if not (GLIBC.fullmatch(Path(name).name) or Path(found).resolve().is_relative_to(tree)):
                shutil.copyfile(found, libraries / name)
    # A wheel's own code is left as it is: the interpreter's search path serves it too.
    for native in (*pythons_own, *libraries.iterdir()):
        native.chmod(0o755)
        run("strip", "--strip-unneeded", native)
        run("patchelf", "--force-rpath", "--set-rpath", f"$ORIGIN/{os.path.relpath(libraries, native.parent)}", native)


def add_bytecode(tree: Path) -> None:
    """Unchecked, because unpacking gives the sources new times. A .py file that is only data need not compile."""
    mode = py_compile.PycInvalidationMode.UNCHECKED_HASH
    compileall.compile_dir(tree, quiet=2, workers=0, stripdir=str(tree), invalidation_mode=mode)


def pack(tree: Path) -> bytes:
    """One zlib stream of the entries that unpack.c describes. A folder comes before what it holds."""
    entries = []
    for path in sorted(tree.rglob("*")):
        name = os.fsencode(path.relative_to(tree))
        content = b"" if path.is_dir() else path.read_bytes()
        mode = 0o040700 if path.is_dir() else 0o100700 if os.access(path, os.X_OK) else 0o100600
        entries += [struct.pack("=III", mode, len(name), len(content)), name, content]
    return zlib.compress(b"".join([*entries, struct.pack("=III", 0, 0, 0)]))


def link(payload: bytes, work: Path, target: Path) -> None:
    (work / "payload.z").write_bytes(payload)
    name = f'-DPAYLOAD_HASH="{hashlib.sha256(payload).hexdigest()[:32]}"'
    sources = [HERE / source for source in ("launcher.c", "cache.c", "unpack.c")]
    target.parent.mkdir(exist_ok=True)
    # By rename, so that a running copy and a failed build harm nothing.
    unfinished = target.with_suffix(".tmp")
    run(CC, *C_FLAGS, "-D_GNU_SOURCE", "-static", name, *sources, "-lz", "-o", unfinished, cwd=work)
    unfinished.replace(target)


def main(work: Path, target: Path) -> None:
    check_machine(work)
    run(*PIP_INSTALL, "patchelf>=0.17")
    tree = work / "tree"
    for step in (add_python, add_package, add_libraries, add_bytecode):
        print(step.__name__.replace("add_", "Adding "), "...", file=sys.stderr)
        step(tree)
    link(pack(tree), work, target)
    print(f"{target}: {target.stat().st_size / 1e6:.0f} MB")


if __name__ == "__main__":
    main(*(Path(word).resolve() for word in sys.argv[1:]))
