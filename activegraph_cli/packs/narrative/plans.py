"""Handing a drive's goal to the planner."""

from collections.abc import Iterator

from activegraph_cli import Context

from .lines import Record, created, edge, updated


def has_planner(context: Context) -> bool:
    return any(
        "planner" in (pack["pack"], *pack["provides"]) for pack in context.store.command("packs", run=context.run)
    )


def delegate(context: Context) -> Iterator[Record]:
    wish = context["bind"]["wish"]
    patch = patches_by_goal(context).get(wish["id"])
    if patch is None:
        yield created("goal", {"text": wish["data"]["text"], "status": "open"}, "goal")
        yield edge("$goal", "pursues", wish["id"])
    elif patch["status"] == "rejected":
        yield updated(wish["id"], status="abandoned", reason="it was not approved")


def patches_by_goal(context: Context) -> dict[str, Record]:
    """The patch in which each drive's goal was held on its way to the planner."""
    return {
        line["payload"]["dst"]: patch
        for patch in context.store.command("pending", run=context.run, all=True)
        for line in patch["events"]
        if line["type"] == "relation.created" and line["payload"]["kind"] == "pursues"
    }
