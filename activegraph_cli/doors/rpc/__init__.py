"""JSON-RPC 2.0, one request a line."""
