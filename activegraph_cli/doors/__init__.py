"""The ways in. A door turns its input into a command, and the result into output; it has no rules of its own."""
