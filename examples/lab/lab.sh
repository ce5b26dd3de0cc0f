#!/usr/bin/env bash
# Reads sources, proposes experiments on a simulated cache, runs the approved ones as trials, and writes report.md.
# usage: lab.sh FOLDER    It exits 8 when an experiment waits for approval, and the same command goes on.
# Without AG_MODEL, the model is scripted. It needs `active-graph` on PATH, and as `python3` the Python that has it.
set -euo pipefail
LAB=$(cd "$(dirname "$0")" && pwd)
mkdir -p "${1:?usage: lab.sh FOLDER}" && cd "$1"
export LAB AG_DIR=$PWD/store
if [[ -z ${AG_MODEL-} ]]; then
  export AG_MODEL=scripted AG_LLM_VIA='bash "$LAB/scripted_model.sh"'
  echo "The model is scripted. Set AG_MODEL for a real one." >&2
fi

[[ -s run ]] || active-graph run-start --goal "Raise the cache's hit rate" | cut -d'"' -f4 >run
export AG_RUN=$(<run)
if [[ ! -e holdout.jsonl ]]; then
  goal='It is a block cache, and its score is its hit rate. evict is fifo, lru or mru; prefetch is 0 to 16 blocks.'
  active-graph pack-load improve --set approve_first=true --set retire_after=1 --set max_trials=6 --set goal="$goal"
  active-graph pack-load "$LAB/pack"
  active-graph emit --idem cache --type object.created --payload '{"kind":"cache","data":{"evict":"fifo","prefetch":0}}'
  active-graph react --retry-failed
  for source in "$LAB"/sources/*; do
    cp "$source" . && active-graph research read "$source" --url "${source##*/}" >&2
  done
  printf '{"id":%d}\n' {1..40} >cases.jsonl
  printf '{"id":%d}\n' {41..80} >holdout.jsonl
fi >/dev/null

status=0
active-graph improve run --eval 'python3 "$LAB/score.py"' --cases cases.jsonl --holdout holdout.jsonl \
  --class reuse=cache.evict --class scan=cache.prefetch --show claim || status=$?
active-graph improve rounds | active-graph lab report >report.md
echo "The report is $PWD/report.md" >&2
if ((status == 8)); then
  active-graph pending
  printf 'To run it: active-graph approve --dir %q --run %s PATCH --by NAME\n' "$AG_DIR" "$AG_RUN" >&2
fi
exit $status
