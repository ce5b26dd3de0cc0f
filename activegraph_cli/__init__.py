"""An agent's history as one append-only log, with a graph and behaviours derived from it."""

__version__ = "0.3.0"
