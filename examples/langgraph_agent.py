"""A LangGraph agent that answers questions about orders. Lines for faultdeck are marked `# +`.

The decorator applies faults to its tool. The sidecar that `wrap` starts applies them to its model.
Any OpenAI-compatible server will do; `scripted_model.py` needs no account.

    pip install './python[confluent-kafka]' langgraph langchain-openai
    python examples/scripted_model.py &
    export OPENAI_BASE_URL=http://127.0.0.1:8099/v1 OPENAI_API_KEY=unused
    faultdeck wrap --agent support -- python examples/langgraph_agent.py

Arm faults in the console, or give one on the command line:

    faultdeck wrap --agent support --fault 'drift --tool find_order --field days' -- python ...
"""

import itertools
import os
import time
import uuid
from typing import Any

from langchain_core.messages import HumanMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.errors import GraphRecursionError
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from openai import OpenAIError

from faultdeck import ChaosInterceptor  # +

chaos = ChaosInterceptor(agent="support")  # +


@tool
@chaos.tool  # +
def find_order(number: int) -> dict[str, Any]:
    """Looks up an order's state, and in how many days it arrives."""
    return {"number": number, "state": "shipped", "days": 2}


model = ChatOpenAI(model=os.environ.get("MODEL", "gpt-4o-mini")).bind_tools([find_order])


def think(state: MessagesState, config: RunnableConfig) -> dict[str, Any]:
    headers = {"x-faultdeck-conversation": config["configurable"]["thread_id"]}  # +
    return {"messages": [model.invoke(state["messages"], extra_headers=headers)]}


graph = StateGraph(MessagesState)
graph.add_node("think", think)
graph.add_node("tools", ToolNode([find_order], handle_tool_errors=True))
graph.add_edge(START, "think")
graph.add_conditional_edges("think", tools_condition)
graph.add_edge("tools", "think")
agent = graph.compile()


def answer(question: str) -> str:
    conversation = f"chat-{uuid.uuid4().hex[:8]}"
    config: RunnableConfig = {"configurable": {"thread_id": conversation}, "recursion_limit": 25}
    try:
        with chaos.context(conversation=conversation):  # +
            state = agent.invoke({"messages": [HumanMessage(question)]}, config)
        return str(state["messages"][-1].text)
    except (OpenAIError, GraphRecursionError) as error:
        return f"No answer: {type(error).__name__}"


if __name__ == "__main__":
    try:
        for number in itertools.count(1):
            print(answer(f"Where is order {number}?"), flush=True)
            time.sleep(1)
    except KeyboardInterrupt:
        print("stopped")
