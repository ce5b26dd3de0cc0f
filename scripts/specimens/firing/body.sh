set -eu
first=$(active-graph call --name first -- sh effect.sh first)
asked=$(active-graph llm --model stub --via 'sh effect.sh ask' "What next?")
cut=$(active-graph call --name cut -- sh effect.sh cut)
echo "{\"type\":\"object.created\",\"payload\":{\"kind\":\"note\",\"data\":\"$first, $asked, $cut\"}}"
