# The caller's ctx uses the names that the runtime uses for its own marks.
set -eu
for n in 1 2; do
  seq=$(active-graph emit --type tool.requested --payload '{"name":"t"}' --ctx "{\"call\":$n}" | sed 's/.*"seq":\([0-9]*\).*/\1/')
  active-graph emit --type tool.responded --caused-by "$seq" --payload "{\"name\":\"t\",\"result\":$n}"
done
active-graph call --name greet -- echo hello
for ctx in '{"call":"mine"}' '{"exec_step":7}' '{"in_call":true}' '{"round":2}' \
  '{"call":1,"exec_step":"first","in_call":"outer","round":"final"}'; do
  active-graph emit --type x.noted --payload "{\"with\":$ctx}" --ctx "$ctx"
done
