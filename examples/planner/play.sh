#!/usr/bin/env bash
# A small agent from start to finish. It needs `active-graph` and `python3` on PATH.
set -euo pipefail
cd "$(dirname "$0")"
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export AG_DIR=$scratch/store

say() { printf '\n# %s\n' "$*"; }
show() { printf '$ active-graph %s\n' "$*" && active-graph "$@"; }
run_id() { cut -d'"' -f4; }

say "Two behaviours: a planner for each goal, and one that lives on the edges between tasks."
active-graph behavior-add --name planner --on goal.created -- python3 plan.py >/dev/null
active-graph behavior-add --name unblocker --on object.updated --match '(a:task)-[:blocks]->(b:task)' \
  --where "a.data ->> 'status' = 'done'" -- python3 unblock.py >/dev/null
show behaviors

say "A goal arrives, and the planner turns it into tasks."
run=$(active-graph run-start --goal "launch the site" | run_id)
show emit --run "$run" --type goal.created --actor user --payload '{"text":"launch the site"}'
show react --run "$run" --strict
show graph --run "$run"
planned=$(($(active-graph events --run "$run" | wc -l)))

say "The first task is done, which unblocks the second."
show emit --run "$run" --type object.updated --actor user --payload '{"id":"task#1","patch":{"status":"done"}}'
show react --run "$run" --strict
show explain --run "$run" --obj 'task#2'

say "What if it had been dropped instead? Fork before that event, and compare."
fork=$(active-graph fork "$run" "$planned" | run_id)
show emit --run "$fork" --type object.updated --actor user --payload '{"id":"task#1","patch":{"status":"dropped"}}'
show react --run "$fork" --strict
show diff "$fork" "$run"

say "A strict replay accepts the run's own events, and says where the fork's differ."
active-graph events --run "$run" | show replay --run "$run" --strict
active-graph events --run "$fork" | show replay --run "$run" --strict || test $? -eq 7
