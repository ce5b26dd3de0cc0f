#!/usr/bin/env bash
# Makes the recording again: bash demo.sh >demo.jsonl
# No real model takes part. The scripted one repeats what the memory put into its prompt.
set -euo pipefail

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export AG_DIR=$scratch AG_EMBEDDINGS='' AG_LLM_VIA='grep "^- They said" || echo "Nothing yet."'
AG_RUN=$(active-graph run-start --goal "A demo of recall-memory under chat, with a scripted model" | cut -d'"' -f4)
export AG_RUN
{
  active-graph pack-load recall-memory
  active-graph pack-load chat --set model=scripted --set history=0
  active-graph chat say --user a "I bought a green bicycle."
  active-graph chat say --user b "My bicycle is red."
  active-graph chat say --user a --session later "Which bicycle did I buy?"
} >&2
active-graph export
