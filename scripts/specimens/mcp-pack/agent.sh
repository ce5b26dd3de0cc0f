# The tool of a pack's MCP server, with a key and without.
set -eu
active-graph pack-load shop >/dev/null
echo '{"order":"keyed"}' | active-graph call --name refund --stdin --key first
echo '{"order":"plain"}' | active-graph call --name refund --stdin
echo '{"order":"cut"}' | active-graph call --name refund --stdin --key second
