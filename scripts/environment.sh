# shellcheck shell=bash
# Sourced by the other scripts: makes the checkout's own environment, and puts it on PATH.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

find_python() {
  local candidate
  for candidate in "${PYTHON:-python3}" python3.14 python3.13 python3.12 python3.11; do
    if "$candidate" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
      echo "$candidate"
      return
    fi
  done
  echo "Python 3.11 or later is needed. Set PYTHON to its path." >&2
  return 1
}

# use_environment [EXTRAS]: installs again only when the extras, the packaging or the folder have changed.
use_environment() {
  local venv="$ROOT/.venv" python wanted extra
  wanted="$ROOT $(cat "$ROOT/pyproject.toml" "$ROOT/scripts/launcher" | cksum) [${1:-}]"
  if ! grep -qxF "$wanted" "$venv/installed" 2>/dev/null; then
    echo "Installing into $venv ..." >&2
    if ! "$venv/bin/python" -m pip --version >/dev/null 2>&1; then
      python=$(find_python)
      "$python" -m venv --clear "$venv"
    fi
    "$venv/bin/python" -m pip install --quiet --disable-pip-version-check --no-compile --editable "$ROOT${1:+[$1]}" >&2
    for extra in "${1:-}" "" $(tr , ' ' <<<"${1:-}"); do echo "${wanted%\[*}[$extra]"; done >>"$venv/installed"
  fi
  # Without cached bytecode every command would compile its modules anew.
  unset PYTHONDONTWRITEBYTECODE
  export SETUPTOOLS_USE_DISTUTILS=stdlib # or Python 3.11 imports a shim at each start
  export PATH="$venv/bin:$PATH"
}
