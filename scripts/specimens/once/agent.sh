# A call that must not be started twice.
set -eu
active-graph call --name quote --once -- sh effect.sh quote
active-graph call --name pay --once -- sh effect.sh pay
active-graph call --name last -- sh effect.sh last
