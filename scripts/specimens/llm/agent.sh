# Prompts and conversations, with each provider and with a command.
set -eu
active-graph llm --model gpt-4o --system "Be brief." --max-tokens 50 --temperature 0.5 prompt
active-graph llm --model claude-sonnet-4-6 --stream streamed
echo '{"type":"object"}' >schema.json
active-graph llm --model stub --schema schema.json --via 'sh effect.sh schema >/dev/null; echo "{\"a\": 1}"' "Fit it."

echo '[{"name":"look_up","parameters":{"type":"object"}}]' >tools.json
for model in gpt-4o claude-sonnet-4-6; do
  echo "{\"role\":\"user\",\"content\":\"${model%%-*}\"}" >turns.jsonl
  for options in "" --stream; do
    turn=$(active-graph llm --model $model --messages turns.jsonl --tools tools.json $options)
    id=$(sed 's/.*"id":"\([^"]*\)".*/\1/' <<<"$turn")
    printf '%s\n' "$turn" "{\"role\":\"tool\",\"tool_call_id\":\"$id\",\"content\":\"$(seq -s ' ' 120)\"}" >>turns.jsonl
  done
  active-graph llm --model $model --messages turns.jsonl --tools tools.json
done
active-graph llm --model stub --via 'sh effect.sh cut' "Go on."
