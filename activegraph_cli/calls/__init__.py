"""Making each kind of call: a command, a model, a tool of a pack, and a tool of an MCP server."""
