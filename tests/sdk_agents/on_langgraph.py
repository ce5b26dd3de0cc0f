import sys

import tools
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

offered = [tools.look_up, tools.refund]
model = ChatOpenAI(model="gpt-4o", streaming="stream" in sys.argv).bind_tools(offered)
graph = StateGraph(MessagesState)
graph.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
graph.add_node("tools", ToolNode(offered))
graph.add_edge(START, "model").add_conditional_edges("model", tools_condition).add_edge("tools", "model")
print(graph.compile().invoke({"messages": [("system", tools.SYSTEM), ("user", "Refund A1")]})["messages"][-1].content)
