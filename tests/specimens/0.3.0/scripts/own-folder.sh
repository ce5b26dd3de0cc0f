# A call's argv and an event hold the folder in which the script runs.
set -eu
name=$(active-graph call --name name -- basename "$PWD/input.txt")
active-graph emit --type finding.recorded --payload "{\"name\":\"$name\",\"folder\":\"$PWD\"}"
