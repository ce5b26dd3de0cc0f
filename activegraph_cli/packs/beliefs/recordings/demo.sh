#!/usr/bin/env bash
# Makes the recording again: bash demo.sh >demo.jsonl
# The statements and their times are made up, and no real model takes part. The scripted judge knows one pair.
set -euo pipefail

if [[ ${1-} == model ]]; then
  case $(cat) in
    *"New statement: The cafe serves steak"*"1. The cafe is vegan"*) echo '{"contradicts":[1],"reinforces":[]}' ;;
    *) echo '{"contradicts":[],"reinforces":[]}' ;;
  esac
  exit
fi

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export AG_DIR=$scratch DEMO=$0 AG_LLM_VIA='bash "$DEMO" model'
AG_RUN=$(active-graph run-start --goal "A demo of beliefs, with made-up statements and a scripted judge" | cut -d'"' -f4)
export AG_RUN
{
  active-graph pack-load beliefs --set judge_model=scripted
  active-graph beliefs seed - <<'ROWS'
text,at,axiom
The cafe is vegan,2026-01-01,yes
I live in Paris,2026-01-01,
I always drink tea,2026-01-01,
I live in Paris,2026-01-02,
I never drink tea,2026-01-02,
The cafe serves steak,2026-01-03,
I now live in Oslo,2026-01-04,
ROWS
  active-graph beliefs tick --at 2026-03-01
  active-graph beliefs rank --use --at 2026-03-02 "Where do I live?"
} >&2
active-graph export
