#!/usr/bin/env bash
# Answers 500 questions, each with one recorded call. Run it under `active-graph exec`, and kill it whenever you like.
# The "model" is a script that may be repeated, so that the example needs no key.
# For a real one, put `ag_llm` in the place of `ag_call`.
set -euo pipefail
cd "$(dirname "$0")"
# shellcheck source=/dev/null
source <(active-graph shell)

for n in $(seq "${QUESTIONS:-500}"); do
  question="$n * $n"
  answer=$(ag_call --name solver --no-once -- sh solver.sh "$question")
  ag_emit --type object.created --payload "{\"kind\":\"answer\",\"data\":{\"question\":\"$question\",\"value\":$answer}}" >/dev/null
done
echo "$(ag_graph --kind answer | wc -l) answers"
