#!/usr/bin/env bash
# Makes the recording again: bash demo.sh >demo.jsonl
# No real model takes part. Its answers are the fixed ones below, and the reflections are made up.
set -euo pipefail

if [[ ${1-} == model ]]; then
  case $(cat) in
    *"1. My fix"*) echo '{"episodes":[
      {"description":"I broke the build with an untested fix.","valence":-0.7,"tags":["testing"],"reflections":[1]},
      {"description":"I read how the parser works.","valence":0.2,"tags":["reading"],"reflections":[2]}],
      "themes":[
      {"label":"Learning to test first","salience":0.8,"tags":["testing"],"weights":{"competence":0.8,"autonomy":-0.2}},
      {"label":"Reading the source","salience":0.4,"tags":["reading"],"weights":{"curiosity":0.5}}]}' ;;
    *) echo '{"episodes":[
      {"description":"A test that I wrote first caught a bug.","valence":0.8,"tags":["testing"],"reflections":[1]}],
      "themes":[
      {"label":"Learning to test first","salience":0.9,"tags":["testing"],"weights":{"competence":0.8}},
      {"label":"Reading the source","salience":0.3,"tags":["reading"],"weights":{"curiosity":0.5}}]}' ;;
  esac
  exit
fi

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export AG_DIR=$scratch DEMO=$0 AG_LLM_VIA='bash "$DEMO" model'
AG_RUN=$(active-graph run-start --goal "A demo of narrative, with a scripted model" | cut -d'"' -f4)
export AG_RUN
{
  active-graph pack-load narrative --set model=scripted
  active-graph narrative reflect --at 2026-01-05T09:00 "My fix broke the build, because I ran no tests."
  active-graph narrative reflect --at 2026-01-05T09:00 "Reading the parser showed me why."
  active-graph narrative tick --at 2026-01-05T09:05
  active-graph narrative reflect --at 2026-01-05T11:00 "I wrote the test first, and it caught a bug."
  active-graph narrative tick --at 2026-01-05T11:05
} >&2
active-graph export
