#!/usr/bin/env bash
# Makes the recording again: bash demo.sh >demo.jsonl
# No real model takes part. Its answers are the fixed ones below.
set -euo pipefail

if [[ ${1-} == model ]]; then
  case $(cat) in
    "Source: Load test"*) echo '{"claims":[
      {"text":"The cache halves latency.","quote":"median latency fell from 80 ms to 40 ms"},
      {"text":"The cache needs 2 GB of memory.","quote":"It used 2 GB of memory"},
      {"text":"The cache never fails.","quote":"no request failed"}]}' ;;
    "Source: Field report"*) echo '{"claims":[
      {"text":"The cache does not change latency.","quote":"latency stayed at 80 ms"}]}' ;;
    *"New claim: The cache does not"*) echo '{"contradictions":[
      {"claim":"claim#1","reason":"Latency cannot both halve and stay the same."}]}' ;;
    *"New claim:"*) echo '{"contradictions":[]}' ;;
    *) echo '{"points":[
      {"text":"The gain is in doubt: it showed under test, and not in production.","cites":["claim#1","claim#3"]},
      {"text":"It costs 2 GB of memory.","cites":["claim#2"]},
      {"text":"It is easy to run.","cites":["claim#9"]}]}' ;;
  esac
  exit
fi

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export AG_DIR=$scratch DEMO=$0 AG_LLM_VIA='bash "$DEMO" model'
AG_RUN=$(active-graph run-start --goal "A demo of research, with a scripted model" | cut -d'"' -f4)
export AG_RUN
{
  active-graph pack-load research --set model=scripted
  # Both sources are made up.
  active-graph research read - --title "Load test" \
    <<<"With the cache, median latency fell from 80 ms to 40 ms. It used 2 GB of memory."
  active-graph research read - --title "Field report" <<<"After a week with the cache, latency stayed at 80 ms."
  active-graph research memo "Should we keep the cache?"
} >&2
active-graph export
