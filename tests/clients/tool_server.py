"""An MCP server of the official SDK: over stdio, or with `http` over each HTTP transport."""

import asyncio
import socket
import sys
from collections import Counter
from typing import Any

import uvicorn
from mcp.server.mcpserver import MCPServer

calls: Counter[str] = Counter()


def server() -> MCPServer:
    tools = MCPServer("shop", log_level="CRITICAL")

    @tools.tool()
    async def rate(case: str) -> dict[str, Any]:
        calls[case] += 1
        await asyncio.sleep(0.02)
        return {"note": "fine", "score": 0.9}

    @tools.tool()
    async def count(of: str) -> int:
        return calls[of]

    return tools


async def serve_http() -> None:
    apps = [
        server().streamable_http_app(),
        server().streamable_http_app(json_response=True),
        server().sse_app(),
    ]
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in apps]
    print(*(f"http://127.0.0.1:{it.getsockname()[1]}" for it in sockets), flush=True)
    servers = [uvicorn.Server(uvicorn.Config(app, log_level="critical")) for app in apps]
    await asyncio.gather(*(it.serve([port]) for it, port in zip(servers, sockets, strict=True)))


if __name__ == "__main__":
    if sys.argv[1:] == ["http"]:
        asyncio.run(serve_http())
    else:
        server().run()
