"""A mock model, so that `order_agent.py` and `langgraph_agent.py` run without an API key.

    python examples/scripted_model.py [PORT]

It calls `find_order` for the order that the user names, again and again until the result is valid.
"""

import contextlib
import json
import re
import sys
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any


def reply(messages: list[dict[str, Any]]) -> dict[str, Any]:
    with contextlib.suppress(ValueError, LookupError, TypeError):
        order = json.loads(messages[-1]["content"])
        return {"content": f"Order {order['number']} is {order['state']}; {order['days']:d} days."}
    number = re.search(r"\d+", messages[0]["content"])
    arguments = json.dumps({"number": int(number[0]) if number else 0})
    function = {"name": "find_order", "arguments": arguments}
    call = {"id": f"call_{uuid.uuid4().hex}", "type": "function", "function": function}
    return {"content": None, "tool_calls": [call]}


class ChatCompletions(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        request = self.rfile.read(int(self.headers["content-length"]))
        message = {"role": "assistant", **reply(json.loads(request)["messages"])}
        reason = "tool_calls" if "tool_calls" in message else "stop"
        read, written = len(request) // 4, len(json.dumps(message)) // 4
        usage = {
            "prompt_tokens": read,
            "completion_tokens": written,
            "total_tokens": read + written,
        }
        completion = {
            "id": f"chatcmpl-{uuid.uuid4().hex}",
            "object": "chat.completion",
            "created": int(time.time()),
            "model": "scripted",
            "choices": [{"index": 0, "message": message, "finish_reason": reason}],
            "usage": usage,
        }
        body = json.dumps(completion).encode()
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """Logs nothing, because log lines would draw over the console."""


if __name__ == "__main__":
    port = int(sys.argv[1]) if sys.argv[1:] else 8099
    with ThreadingHTTPServer(("127.0.0.1", port), ChatCompletions) as server:
        print(f"http://127.0.0.1:{server.server_port}/v1", flush=True)
        with contextlib.suppress(KeyboardInterrupt):
            server.serve_forever()
