#!/usr/bin/env bash
# Makes the recording again: bash demo.sh >demo.jsonl
# No real model takes part. Its answers are the fixed ones below.
set -euo pipefail

if [[ ${1-} == model ]]; then
  case $(grep -c '^Result:' || true) in
    0) echo '{"tool":"run_tests","input":{}}' ;;
    1) echo '{"tool":"read_file","input":{"path":"add.sh"}}' ;;
    2) echo '{"tool":"run_command","input":{"command":"sh add.sh 2 2"}}' ;;
    3) echo '{"tool":"edit_file","input":{"path":"add.sh","old":"$1 - $2","new":"$1 + $2"}}' ;;
    *) echo '{"answer":"Add, and do not subtract"}' ;;
  esac
  exit
fi

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
DEMO=$(cd "$(dirname "$0")" && pwd)/demo.sh
export AG_DIR=$scratch/store XDG_CACHE_HOME=$scratch/cache DEMO AG_LLM_VIA='bash "$DEMO" model'
export GIT_CONFIG_GLOBAL=/dev/null GIT_{AUTHOR,COMMITTER}_DATE='@0 +0000'
git init --quiet "$scratch/repo"
cd "$scratch/repo"
echo 'echo $(($1 - $2))' >add.sh
echo 'test "$(sh add.sh 2 2)" = 4 || { echo "2 + 2 is not 4"; exit 1; }' >test.sh
git add . && git -c user.name=demo -c user.email=demo@localhost commit --quiet --message "Add numbers"
AG_RUN=$(active-graph run-start --goal "A demo of coder, with a scripted model" | cut -d'"' -f4)
export AG_RUN
{
  active-graph pack-load coder --set model=scripted --set test='sh test.sh'
  active-graph coder fix "2 + 2 comes out as 0" || test $? -eq 8
  active-graph approve p1 --by demo-script
  active-graph coder fix
} >&2
active-graph export
