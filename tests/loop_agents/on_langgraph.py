"""An agent on LangGraph whose tool is no step. Its arguments may be `stream`, and `responses` or `chained`."""

import subprocess
import sys

from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition


def bash(command: str) -> str:
    """Run a shell command."""
    done = subprocess.run(["bash", "-c", command], capture_output=True, text=True, check=False)
    return f"exit {done.returncode}\n{done.stdout}{done.stderr}"


model = ChatOpenAI(
    model="gpt-4o",
    streaming="stream" in sys.argv,
    use_responses_api="responses" in sys.argv or "chained" in sys.argv,
    use_previous_response_id="chained" in sys.argv,
).bind_tools([bash])
graph = StateGraph(MessagesState)
graph.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
graph.add_node("tools", ToolNode([bash]))
graph.add_edge(START, "model").add_conditional_edges("model", tools_condition).add_edge("tools", "model")
opening = [("system", "You work in a git repository."), ("user", "Add a note, commit it and announce it.")]
print(graph.compile().invoke({"messages": opening})["messages"][-1].text)
