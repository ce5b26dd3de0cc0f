#!/usr/bin/env bash
# Makes the recording again: bash demo.sh >demo.jsonl
# No real model takes part. Its answers are the fixed ones below.
set -euo pipefail

if [[ ${1-} == model ]]; then
  case $(cat) in
    *) echo '{"tasks":[
      {"number":1,"title":"Write the pages","after":[]},
      {"number":2,"title":"Set up hosting","after":[]},
      {"number":3,"title":"Publish","after":[1,2]}]}' ;;
  esac
  exit
fi

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export AG_DIR=$scratch DEMO=$0 AG_LLM_VIA='bash "$DEMO" model'
AG_RUN=$(active-graph run-start --goal "A demo of planner, with a scripted model" | cut -d'"' -f4)
export AG_RUN
{
  active-graph pack-load planner --set model=scripted
  active-graph planner plan "Launch the site"
  for task in 1 2 3; do active-graph planner done $task; done
} >&2
active-graph export
