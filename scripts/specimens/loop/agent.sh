# A pack whose model uses a tool twice.
set -eu
active-graph pack-load loop >/dev/null
active-graph emit --type x.go --payload '{}' >/dev/null
active-graph react --strict >/dev/null
active-graph events --type finding.recorded | grep -o '"answer":"[^"]*"'
