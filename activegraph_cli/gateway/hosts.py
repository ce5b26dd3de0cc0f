"""The hosts for which the gateway is a script's proxy."""


def checked_pattern(text: str) -> str:
    """A value of --http."""
    return text
