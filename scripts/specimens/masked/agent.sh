# Steps whose text is new at each attempt. The masks are `uuid` and `build-[0-9]+`.
set -eu
id=$(python -c 'import uuid; print(uuid.uuid4())')
active-graph call --name send -- sh effect.sh send "$id"
active-graph emit --type object.created --payload "{\"kind\":\"note\",\"data\":\"build-$$\"}" >/dev/null
active-graph llm --model stub --via 'sh effect.sh ask' "Is build-$$ good?"
active-graph call --name cut -- sh effect.sh cut "$id" "build-$$"
