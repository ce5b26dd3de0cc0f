# Six calls, three at a time, each followed by an emit.
set -eu
printf '%s\n' 6 1 4 2 5 3 | xargs -P 3 -n 1 sh -ec '
  square=$(active-graph call --name square -- sh -c "sleep 0.$0; expr $0 \* $0")
  active-graph emit --type object.created --payload "{\"kind\":\"square\",\"data\":$square}"'
active-graph emit --type finding.recorded --payload '{"done":true}'
