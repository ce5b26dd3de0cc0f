#!/usr/bin/env bash
# Tunes a player of Hearts with the improve pack, and then measures it on games that no trial has seen.
# usage: play.sh [FOLDER]    The store and report.html go there. The same command goes on after a kill.
# It needs `active-graph` on PATH, and as `python3` the Python that has it.
set -euo pipefail
CARDS=$(cd "$(dirname "$0")" && pwd)
trials=${TRIALS:-40} unseen=${UNSEEN:-2000} first=${FIRST_SEED:-0}
mkdir -p "${folder:=${1:-$(mktemp -d)}}" && cd "$folder"
export CARDS AG_DIR=$PWD/store PYTHONPATH=$CARDS${PYTHONPATH:+:$PYTHONPATH}

games() { for ((seed = first + $1; seed <= first + $2; seed++)); do echo "{\"id\":$seed}"; done; }
games 1 200 >cases.jsonl
games 201 400 >holdout.jsonl

[[ -s run ]] || active-graph run-start --goal "Tune a player of Hearts" | cut -d'"' -f4 >run
export AG_RUN=$(<run)
active-graph pack-load improve --set examples=20 >/dev/null
player=$(python3 -c 'import json, players; print(json.dumps({"kind": "player", "data": players.UNTUNED}))')
active-graph emit --idem player --type object.created --payload "$player" >/dev/null

classes=()
for part in {early,late}_{lead,follow,last,discard}; do classes+=(--class "$part=player.$part"); done
active-graph improve run --eval 'python3 "$CARDS/score.py"' --propose 'python3 "$CARDS/propose.py"' \
  --cases cases.jsonl --holdout holdout.jsonl --trials "$trials" "${classes[@]}"

active-graph report -o report.html
python3 "$CARDS/unseen.py" $((first + 401)) $((first + 400 + unseen))
