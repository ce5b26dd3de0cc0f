# Commands with each kind of input and output, a failure that the script goes on from, and a call inside a call.
set -eu
active-graph call --name twice -- sh effect.sh twice
active-graph call --name twice -- sh effect.sh twice
active-graph call --name keyed --key the-key -- sh effect.sh keyed "$$"
echo '{"b":1,"a":2}' | active-graph call --name piped --stdin -- sh -c 'cat; sh effect.sh piped'
active-graph call --name missing --ok-exit 0,1 -- sh -c 'sh effect.sh missing; exit 1' || echo "exit $?"
active-graph call --name broken -- sh -c 'sh effect.sh broken; exit 3' || echo "exit $?"
echo pear >fruit.txt
active-graph call --name copy --in fruit.txt --out copy.txt -- sh -c 'cp fruit.txt copy.txt; sh effect.sh copy'
cat copy.txt
rm copy.txt
active-graph emit --type object.created --payload '{"kind":"note","data":"halfway"}' >/dev/null
active-graph call --name outer -- sh -ec '
  active-graph call --name inner -- sh effect.sh inner
  sh effect.sh outer'
active-graph call --name last -- sh effect.sh last
