#!/usr/bin/env bash
# Makes the recording again: bash demo.sh >demo.jsonl
# No real model takes part. The scripted one repeats what the memory put into its prompt.
set -euo pipefail

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export AG_DIR=$scratch AG_LLM_VIA='grep "^- They said" || echo "Nothing yet."'
AG_RUN=$(active-graph run-start --goal "A demo of memory under chat, with a scripted model" | cut -d'"' -f4)
export AG_RUN
{
  active-graph pack-load memory --set messages=1
  active-graph pack-load chat --set model=scripted --set history=0
  for text in one two three; do active-graph chat say $text; done
} >&2
active-graph export
