# A behaviour of the store, whose body is body.sh, fires for the task.
set -eu
active-graph emit --type object.created --payload '{"kind":"task","data":{}}' >/dev/null
active-graph react --strict >/dev/null
active-graph graph --kind note | grep -o 'did [a-z]*'
