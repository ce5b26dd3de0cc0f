"""What runs on the log and the graph: the write gate, runs' lives, and the reactor."""
