"""Tool loops: conversations in which a model calls tools that the agent runs by itself."""
