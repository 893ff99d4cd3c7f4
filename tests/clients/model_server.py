"""A scripted model behind the three APIs. It calls the tool that it is offered, once."""

import gzip
import json
import time
from collections import Counter
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler
from typing import Any, ClassVar

Json = dict[str, Any]

TEXT = '{"verdict": "accepted", "score": 0.9}'
ARGUMENTS = '{"order": 17}'
OUTPUT_TOKENS = 30
THINKING_SECONDS = 0.02


def pieces(text: str) -> list[str]:
    return [text[start : start + 3] for start in range(0, len(text), 3)]


def chat(calls: bool) -> tuple[Json, Iterator[Json]]:
    head = {"id": "chatcmpl-1", "created": 1, "model": "scripted"}
    usage = {"prompt_tokens": 70, "completion_tokens": OUTPUT_TOKENS, "total_tokens": 100}
    reason = "tool_calls" if calls else "stop"

    def call(arguments: str) -> Json:
        function = {"name": "lookup", "arguments": arguments}
        return {"id": "call_1", "type": "function", "function": function}

    def chunk(delta: Json, finish: str | None = None) -> Json:
        choice = {"index": 0, "delta": delta, "finish_reason": finish}
        return {**head, "object": "chat.completion.chunk", "choices": [choice]}

    def events() -> Iterator[Json]:
        yield chunk({"role": "assistant"})
        if calls:
            yield chunk({"tool_calls": [{"index": 0, **call("")}]})
        for piece in pieces(ARGUMENTS if calls else TEXT):
            part = {"index": 0, "function": {"arguments": piece}}
            yield chunk({"tool_calls": [part]} if calls else {"content": piece})
        yield chunk({}, reason)
        yield {**chunk({}), "choices": [], "usage": usage}

    said = {"content": None, "tool_calls": [call(ARGUMENTS)]} if calls else {"content": TEXT}
    choice = {"index": 0, "message": {"role": "assistant", **said}, "finish_reason": reason}
    return {**head, "object": "chat.completion", "choices": [choice], "usage": usage}, events()


def responses(calls: bool) -> tuple[Json, Iterator[Json]]:
    part = {"type": "output_text", "text": TEXT, "annotations": []}
    call = {"type": "function_call", "call_id": "call_1", "name": "lookup", "arguments": ARGUMENTS}
    message = {"type": "message", "role": "assistant", "content": [part]}
    item = {"id": "item_1", "status": "completed", **(call if calls else message)}
    usage = {"input_tokens": 70, "output_tokens": OUTPUT_TOKENS, "total_tokens": 100}
    head = {"id": "resp_1", "object": "response", "created_at": 1, "model": "scripted"}
    reply = {**head, "status": "completed", "output": [item], "usage": usage}

    def events() -> Iterator[Json]:
        at = {"item_id": "item_1", "output_index": 0, "content_index": 0}
        empty: Json = {"arguments": ""} if calls else {"content": []}
        yield {"type": "response.created", "response": {**head, "output": []}}
        yield {"type": "response.output_item.added", **at, "item": {**item, **empty}}
        if not calls:
            yield {"type": "response.content_part.added", **at, "part": {**part, "text": ""}}
        kind = "function_call_arguments" if calls else "output_text"
        for piece in pieces(ARGUMENTS if calls else TEXT):
            yield {"type": f"response.{kind}.delta", **at, "delta": piece, "logprobs": []}
        yield {"type": "response.output_item.done", **at, "item": item}
        yield {"type": "response.completed", "response": reply}

    return reply, ({**event, "sequence_number": n} for n, event in enumerate(events()))


def messages(calls: bool) -> tuple[Json, Iterator[Json]]:
    call = {"type": "tool_use", "id": "toolu_1", "name": "lookup", "input": json.loads(ARGUMENTS)}
    block = call if calls else {"type": "text", "text": TEXT}
    usage = {"input_tokens": 70, "output_tokens": OUTPUT_TOKENS}
    head = {"id": "msg_1", "type": "message", "role": "assistant", "model": "scripted"}
    ending = {"stop_reason": "tool_use" if calls else "end_turn", "stop_sequence": None}

    def events() -> Iterator[Json]:
        begun = {**head, "content": [], "usage": {**usage, "output_tokens": 1}}
        empty: Json = {"input": {}} if calls else {"text": ""}
        yield {"type": "message_start", "message": begun}
        yield {"type": "content_block_start", "index": 0, "content_block": {**block, **empty}}
        kind, name = ("input_json_delta", "partial_json") if calls else ("text_delta", "text")
        for piece in pieces(ARGUMENTS if calls else TEXT):
            yield {"type": "content_block_delta", "index": 0, "delta": {"type": kind, name: piece}}
        yield {"type": "content_block_stop", "index": 0}
        yield {"type": "message_delta", "delta": ending, "usage": {"output_tokens": OUTPUT_TOKENS}}
        yield {"type": "message_stop"}

    return {**head, "content": [block], **ending, "usage": usage}, events()


class Model(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    requests_for: ClassVar[Counter[str]] = Counter()

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["content-length"]))
        request = json.loads(body)
        self.requests_for[request["model"]] += 1
        api = {"completions": chat, "responses": responses, "messages": messages}
        calls = "tools" in request and b"shipped" not in body
        reply, events = api[self.path.rsplit("/")[-1]](calls)
        time.sleep(THINKING_SECONDS)
        self.send_response(200)
        self.send_header("transfer-encoding", "chunked")
        if request.get("stream"):
            self.send_header("content-type", "text/event-stream")
            chunks = [f"{name_of(event)}data: {json.dumps(event)}\n\n".encode() for event in events]
            chunks += [b"data: [DONE]\n\n"] if "choices" in reply else []
        else:
            self.send_header("content-type", "application/json")
            self.send_header("content-encoding", "gzip")
            chunks = [gzip.compress(json.dumps(reply).encode())]
        self.end_headers()
        self.wfile.write(b"".join(b"%x\r\n%s\r\n" % (len(it), it) for it in [*chunks, b""]))

    def log_message(self, format: str, *args: object) -> None:
        pass


def name_of(event: Json) -> str:
    return f"event: {event['type']}\n" if "type" in event else ""
