#!/usr/bin/env bash
# Reads a program and its notes, proposes changes, has `coder` make the approved ones, and judges each by a trial.
# usage: lab.sh FOLDER    It exits 8 when an experiment waits for approval, and the same command goes on.
# Without AG_MODEL, the model is scripted. It needs git, python3 and `active-graph` on PATH.
set -euo pipefail
LAB=$(cd "$(dirname "$0")" && pwd)
mkdir -p "${1:?usage: lab.sh FOLDER}" && cd "$1"
export LAB AG_DIR=$PWD/store
if [[ -z ${AG_MODEL-} ]]; then
  export AG_MODEL=scripted AG_LLM_VIA='python3 "$LAB/scripted_model.py"'
  echo "The model is scripted. Set AG_MODEL for a real one." >&2
fi

if [[ ! -s run ]]; then
  cp -R "$LAB/subject/." plural
  git -C plural init --quiet
  git -C plural add '*.py' '*.md'
  git -C plural -c user.name=lab -c user.email=lab@localhost commit --quiet --allow-empty --message "Add plural.py"
  active-graph run-start --goal "Get more plurals right" | cut -d'"' -f4 >run
fi
export AG_RUN=$(<run)
{
  active-graph pack-load coder --set test='python3 -m unittest --quiet'
  active-graph pack-load "$LAB/pack"
  active-graph research read plural
} >/dev/null

status=0
active-graph lab run --repo plural --eval 'python3 "$LAB/score.py"' \
  --cases "$LAB/cases.csv" --holdout "$LAB/holdout.csv" || status=$?
active-graph lab report >report.md
echo "The report is $PWD/report.md" >&2
if ((status == 8)); then
  active-graph pending
  printf 'To run it: active-graph approve --dir %q --run %s PATCH --by NAME\n' "$AG_DIR" "$AG_RUN" >&2
fi
exit $status
