# Two chains side by side, in which each call needs the answer of the one before.
# They sleep inside the calls and between them, so a replay interleaves them in another order than the recording.
set -eu
chain() {
  local text=$1 inside=$2 between=$3 step
  for step in 1 2 3; do
    text=$(active-graph call --name extend -- sh -c 'sleep $2; echo $0$1' "$text" $step "$inside")
    active-graph emit --type object.created --payload "{\"kind\":\"link\",\"data\":\"$text\"}"
    sleep "$between"
  done
}
chain a 0.9 0 &
chain b 0.2 0.3 &
wait
active-graph emit --type finding.recorded --payload '{"done":true}'
