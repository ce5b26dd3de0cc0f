"""A memory with no state of its own: the messages are in the graph already."""

from itertools import takewhile

from activegraph_cli import Context


def remember(context: Context) -> str:
    asked, messages = context["input"], context.store.graph(context.run, kind="message")
    earlier = [node["data"] for node in takewhile(lambda node: node["id"] != asked.get("id"), messages)]
    said = [data["text"] for data in earlier if (data.get("role"), data.get("user")) == ("user", asked["user"])]
    return "\n".join(f"- They said: {text}" for text in said[max(len(said) - context.settings["messages"], 0) :])
