# Three calls side by side. The slow one has its effect once the others have ended.
set -eu
rm -f ended
active-graph call --name slow -- sh -c 'until [ -e ended ]; do sleep 0.05; done; sh effect.sh slow' >slow.out &
slow=$!
printf '%s\n' left right | xargs -P2 -n1 active-graph call --name item -- sh effect.sh | sort
touch ended
wait $slow
cat slow.out
active-graph call --name last -- sh effect.sh last
