# effect.sh NAME: what each step of a specimen does when it really runs. It adds NAME to the file `ran`, and NAME with
# the step's id to `step-ids`. While the file `stall.NAME` exists, it then waits for make-specimens to kill it.
echo "$1" >>ran
echo "$1 ${AG_STEP-}" >>step-ids
if [ -e "stall.$1" ]; then
  touch stalled
  sleep 600
fi
echo "did $1"
