#!/usr/bin/env bash
# Makes the recording again: bash demo.sh >demo.jsonl
# No real model takes part: it always says hello. The senders are made up.
set -euo pipefail

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
export AG_DIR=$scratch AG_LLM_VIA='echo Hello.'
AG_RUN=$(active-graph run-start --goal "A demo of communication, with a scripted model" | cut -d'"' -f4)
export AG_RUN
{
  active-graph pack-load communication --set approve_outgoing=true
  active-graph pack-load chat --set model=scripted
  active-graph communication channel sms 'cat >/dev/null'
  active-graph communication receive sms --from +15550100 --at 0 "Hello?"
  active-graph approve p1 --by demo-script
  active-graph communication remind sms +15550100 "Water the plants." --at 60
  active-graph communication tick --at 60
  active-graph approve p2 --by demo-script
  active-graph communication tick --at 120
} >&2
active-graph export
