#!/usr/bin/env bash
# Makes the recording again: bash demo.sh >demo.jsonl
# No real model takes part: it always says hello. The senders are made up.
set -euo pipefail

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
export AG_DIR=$scratch AG_LLM_VIA='echo Hello.'
AG_RUN=$(active-graph run-start --goal "A demo of identity, with a scripted model" | cut -d'"' -f4)
export AG_RUN
{
  active-graph pack-load identity
  active-graph pack-load communication
  active-graph pack-load chat --set model=scripted
  active-graph identity add owner --handle mail:owner@example.org --handle 'sms:+1 555 0100' --may chat
  active-graph communication channel sms 'cat >/dev/null'
  active-graph communication receive sms --from +15550100 --at 0 "Hello?"
  active-graph communication receive sms --from +15550199 --at 0 "Let me in."
} >&2
active-graph export
