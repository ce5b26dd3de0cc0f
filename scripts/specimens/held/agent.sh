# The call `pay` needs approval.
set -eu
active-graph call --name quote -- sh effect.sh quote
active-graph call --name pay -- sh effect.sh pay
