# Two calls side by side, whose commands end at once.
set -eu
active-graph call --name a -- echo a &
active-graph call --name b -- echo b &
wait
active-graph emit --type finding.recorded --payload '{"done":true}'
