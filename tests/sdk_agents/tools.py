"""The tools of all these agents. Each result is new, so a tool that ran again would change the next request."""

import os

from activegraph_cli import step

SYSTEM = "Refund orders within thirty days."


@step
def look_up(order: str) -> str:
    """Find an order."""
    with open("effects", "a") as file:
        print("look_up", order, file=file)
    return f"paid with card {os.urandom(4).hex()}"


@step
def refund(order: str, cents: int) -> str:
    """Pay an order back."""
    with open("effects", "a") as file:
        print("refund", order, cents, file=file)
    return f"refund {os.urandom(4).hex()}"
