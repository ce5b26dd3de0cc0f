"""The reactor, which fires behaviours when the log or the graph matches them."""
