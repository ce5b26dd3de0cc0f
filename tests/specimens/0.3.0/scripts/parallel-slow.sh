# Two calls side by side. The one that is started first ends last.
set -eu
active-graph call --name a -- sh -c 'sleep 2; echo a' &
active-graph call --name b -- sh -c 'sleep 1; echo b' &
wait
active-graph emit --type finding.recorded --payload '{"done":true}'
