# Stops with exit 8 at the call `pay`, which a policy holds for approval.
set -eu
price=$(active-graph call --name quote -- sh -c 'echo quote >>ran; echo 40')
active-graph emit --type object.created --payload "{\"kind\":\"order\",\"data\":{\"price\":$price}}"
receipt=$(active-graph call --name pay -- sh -c 'echo pay >>ran; echo "paid $0"' "$price")
active-graph emit --type finding.recorded --payload "{\"receipt\":\"$receipt\"}"
