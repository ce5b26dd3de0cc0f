"""A memory with no state of its own: `recall` searches the log."""

from activegraph_cli import Context


def remember(context: Context) -> str:
    asked, store, run = context["input"], context.store, context.run
    answered = store.graph(run, id=asked["id"]) if "id" in asked else []
    items = store.recall(
        run,
        asked["text"],
        budget=context.settings["budget"],
        type="object.created",
        only=["kind=message", f"data.user={asked['user']}"],
        at=answered[0]["caused_seq"] - 1 if answered else None,
    )
    # The log keeps a message as it was first sent. One that has been removed or changed since is not repeated.
    unchanged = {node["caused_seq"] for node in store.graph(run, kind="message") if node["version"] == 1}
    said = [item["payload"].get("data", {}) for item in items if item["seq"] in unchanged]
    return "\n".join(
        f"- {'They' if data.get('role') == 'user' else 'You'} said: {data['text']}" for data in said if data.get("text")
    )
