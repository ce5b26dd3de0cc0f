# A child run, and then a conversation in each of three APIs.
set -eu
active-graph exec -- active-graph call --name child -- sh effect.sh child
python agent.py
