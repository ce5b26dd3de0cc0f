#!/usr/bin/env bash
# Makes the recording again: bash demo.sh >demo.jsonl
# No real model takes part. Its answers are the fixed ones below.
set -euo pipefail

if [[ ${1-} == model ]]; then
  case $(cat) in
    *"They said: I drink tea"*) echo "Tea." ;;
    *"What do I drink?"*) echo "You have not told me." ;;
    *) echo "Noted." ;;
  esac
  exit
fi

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export AG_DIR=$scratch DEMO=$0 AG_LLM_VIA='bash "$DEMO" model'
AG_RUN=$(active-graph run-start --goal "A demo of chat, with a scripted model" | cut -d'"' -f4)
export AG_RUN
{
  active-graph pack-load chat --set model=scripted
  active-graph chat say --user a "I drink tea."
  active-graph chat persona "You are terse." || test $? -eq 8
  active-graph approve p1 --by demo-script
  active-graph chat say --user a --session later "What do I drink?"
  active-graph chat say --user b "What do I drink?"
} >&2
active-graph export
