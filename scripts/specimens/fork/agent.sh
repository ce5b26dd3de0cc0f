# The fork has another answer to the call `weather`.
set -eu
active-graph call --name first -- sh effect.sh first
weather=$(active-graph call --name weather -- sh effect.sh weather)
echo "$weather"
active-graph call --name publish -- sh effect.sh publish "$weather"
