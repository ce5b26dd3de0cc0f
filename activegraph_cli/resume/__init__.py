"""Steps that are recorded and served again: `exec`, `call`, `llm` and a pack's tools."""
