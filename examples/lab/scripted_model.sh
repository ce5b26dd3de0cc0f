#!/usr/bin/env bash
# A scripted stand-in for a model: the prompt picks one of these fixed answers.
set -euo pipefail

experiment() {
  echo '{"why":"'"$1"'","cites":["'"$2"'"],"change":[{"type":"object.updated","payload":{"id":"cache#1","patch":'"$3"'}}]}'
}

prompt=$(cat)
case $prompt in
  "Source: eviction"*) echo '{"claims":[
    {"text":"LRU keeps hot blocks that FIFO loses.","quote":"Evicting the least recently used block keeps the hot set"},
    {"text":"MRU is best for long loops.","quote":"evicting the most recently used block does best"}]}' ;;
  "Source: prefetching"*) echo '{"claims":[
    {"text":"Prefetching two blocks helps scans.","quote":"Reading two blocks ahead turns most misses of a scan into hits"},
    {"text":"A deeper prefetch is always better.","quote":"a deeper prefetch is always better"}]}' ;;
  "Source: "*) echo '{"claims":[]}' ;;
  *"New claim:"*) echo '{"contradictions":[]}' ;;
  *"class scan"*'"prefetch":0'*) experiment "Read two blocks ahead." "claim#3" '{"prefetch":2}' ;;
  *"class scan"*) experiment "Read sixteen blocks ahead." "claim#4" '{"prefetch":16}' ;;
  *'"evict":"fifo"'*) experiment "Evict the least recently used block." "claim#1" '{"evict":"lru"}' ;;
  *) experiment "Evict the most recently used block." "claim#2" '{"evict":"mru"}' ;;
esac
