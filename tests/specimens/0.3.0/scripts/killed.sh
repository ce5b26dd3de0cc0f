# A step of every kind. While the file `die` exists, the fifth call kills `exec`, this script and itself.
# Each command that really runs adds its name to the file `ran`.
set -eu
export EXEC_PID=$PPID SCRIPT_PID=$$
active-graph emit --type object.created --payload '{"kind":"task","data":{"title":"plan a trip"}}'
city=$(active-graph call --name pick -- sh -c 'echo pick >>ran; echo Oslo')
active-graph call --name weather -- sh -c 'echo weather >>ran; exit 3' || echo "no forecast"
active-graph call --name survey -- sh -ec '
  echo survey >>ran
  active-graph emit --type object.created --payload "{\"kind\":\"note\",\"data\":\"from a call\"}" >/dev/null
  echo surveyed'
sign=$(active-graph llm --model scripted --via 'echo llm >>ran; tr a-z A-Z' "welcome to $city")
active-graph react
active-graph emit-batch <<END
{"type":"object.updated","payload":{"id":"task#1","patch":{"city":"$city"}}}
{"type":"relation.created","payload":{"src":"note#1","kind":"about","dst":"task#1"}}
END
seat=$(active-graph call --name book -- sh -c '
  echo book >>ran
  if [ -e die ]; then rm die; kill -9 $EXEC_PID $SCRIPT_PID $PPID; fi
  echo 12')
active-graph call --name confirm -- sh -c 'echo confirm >>ran'
active-graph emit --type finding.recorded --payload "{\"sign\":\"$sign\",\"seat\":$seat}"
