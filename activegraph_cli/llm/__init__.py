"""Asking a language model: over HTTP, or through a command. Nothing here prints, exits or touches the store."""
