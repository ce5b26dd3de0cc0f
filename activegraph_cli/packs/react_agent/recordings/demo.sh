#!/usr/bin/env bash
# Makes the recording again: bash demo.sh >demo.jsonl
# No real model takes part. Its answers are the fixed ones below.
set -euo pipefail

if [[ ${1-} == model ]]; then
  case $(cat) in
    *"Observation: 444"*) echo '{"thought":"That is the total.","action":"answer","input":"444 euros."}' ;;
    *"Observation: price#1"*) echo '{"thought":"One costs 37 euros.","action":"calculate","input":"12 * 37"}' ;;
    *) echo '{"thought":"I need the price of a lamp.","action":"look_up","input":"lamp"}' ;;
  esac
  exit
fi

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export AG_DIR=$scratch DEMO=$0 AG_LLM_VIA='bash "$DEMO" model'
AG_RUN=$(active-graph run-start --goal "A demo of react-agent, with a scripted model" | cut -d'"' -f4)
export AG_RUN
{
  active-graph pack-load react-agent --set model=scripted
  active-graph emit --type object.created --payload '{"kind":"price","data":{"item":"lamp","euros":37}}'
  active-graph react-agent ask "What do 12 lamps cost?"
} >&2
active-graph export
