#!/usr/bin/env bash
# Makes the recording again: bash demo.sh >demo.jsonl
# No real model takes part. Its answers are the fixed ones below.
set -euo pipefail

if [[ ${1-} == model ]]; then
  case $(cat) in
    *"Round 1."*) why="Shorter messages may do." limit=8 ;;
    *"Round 2."*) why="A little more room." limit=11 ;;
    *) why="No failing message is longer than 20." limit=20 ;;
  esac
  echo '{"why":"'"$why"'","change":[{"type":"object.updated","payload":{"id":"config#1","patch":{"limit":'$limit'}}}]}'
  exit
fi

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
DEMO=$(cd "$(dirname "$0")" && pwd)/demo.sh
export AG_DIR=$scratch/store DEMO AG_LLM_VIA='bash "$DEMO" model'
cd "$scratch"
cat >score.sh <<'END'
limit=$(active-graph graph --kind config | sed 's/.*"limit":\([0-9]*\).*/\1/')
tr -c '0-9\n' ' ' | while read -r id length; do echo "{\"id\":$id,\"score\":$((length <= limit))}"; done
END
for n in $(seq 20); do
  echo "{\"id\":$n,\"length\":$n}" >>cases.jsonl
  echo "{\"id\":$((n + 20)),\"length\":$n,\"urgent\":true}" >>holdout.jsonl
done
AG_RUN=$(active-graph run-start --goal "A demo of improve, with a scripted model" | cut -d'"' -f4)
export AG_RUN
{
  active-graph pack-load improve --set model=scripted --set examples=3 --set goal="It drops messages over its limit."
  active-graph emit --type object.created --payload '{"kind":"config","data":{"limit":10}}'
  active-graph improve run --eval 'sh score.sh' --cases cases.jsonl --holdout holdout.jsonl --class dropped=config.limit
} >&2
active-graph export
