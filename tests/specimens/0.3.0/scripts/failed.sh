# Exits 3 at its second call while the file `broken` exists.
set -eu
page=$(active-graph call --name fetch -- sh -c 'echo fetch >>ran; echo hello')
active-graph emit --type object.created --payload "{\"kind\":\"page\",\"data\":\"$page\"}"
url=$(active-graph call --name upload -- sh -c 'echo upload >>ran; [ ! -e broken ] || exit 3; echo /pages/1')
active-graph emit --type finding.recorded --payload "{\"url\":\"$url\"}"
