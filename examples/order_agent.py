"""An agent on the plain `openai` SDK that answers one question. It knows nothing of faultdeck.

    python examples/order_agent.py [--max-turns N]

It has one bug on purpose: without `--max-turns`, the model may ask for the tool for ever.
`docs/guides/agent-script.md` finds that bug, with `scripted_model.py` as the model.
"""

import argparse
import itertools
import json
import os
from typing import Any

from openai import OpenAI
from openai.types.chat import ChatCompletionFunctionToolParam

FIND_ORDER: ChatCompletionFunctionToolParam = {
    "type": "function",
    "function": {
        "name": "find_order",
        "description": "Looks up an order's state, and in how many days it arrives.",
        "parameters": {"type": "object", "properties": {"number": {"type": "integer"}}},
    },
}


def find_order(number: int) -> dict[str, Any]:
    return {"number": number, "state": "shipped", "days": 2}


def run_tool(arguments: str) -> str:
    """The tool's result, or an error that the model can act on."""
    try:
        return json.dumps(find_order(**json.loads(arguments)))
    except (ValueError, TypeError) as error:
        return f"Error: {error}"


def answer(question: str, max_turns: int | None = None) -> str:
    client = OpenAI()
    model = os.environ.get("MODEL", "gpt-4o-mini")
    messages: list[Any] = [{"role": "user", "content": question}]
    for _ in itertools.count() if max_turns is None else range(max_turns):
        completion = client.chat.completions.create(
            model=model, messages=messages, tools=[FIND_ORDER]
        )
        message = completion.choices[0].message
        if not message.tool_calls:
            return message.content or ""
        messages.append(message)
        for call in message.tool_calls:
            result = run_tool(call.function.arguments) if call.type == "function" else "Error"
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
    return "Sorry, I cannot look up that order now."


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Asks a model where order 7 is.")
    parser.add_argument("--max-turns", type=int, help="give up after this many calls to the model")
    print(answer("Where is order 7?", parser.parse_args().max_turns))
