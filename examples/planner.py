"""A scripted stand-in for a model, for docs/walk-planner.md. Its flags go to `trackseal mcp`.

python examples/planner.py --robot cart --cell deliver_t1_s0
"""

import asyncio
import os
import sys

from mcp import Client, StdioServerParameters

LESSON = {
    "id": "wait-at-bench",
    "kind": "strategy",
    "title": "Allow half a minute at the bench",
    "applies_when": "a route has a delivery to the bench",
    "body": "Unloading takes about 30 s. Plan the next stop after that.",
    "tracks": [{"track": "cart-a", "from": "2026-03-14T09:00:20Z", "to": "2026-03-14T09:01:00Z"}],
    "model": "scripted",
}


async def main(flags: list[str]) -> None:
    # Without `env`, the client would start the server with no TRACKSEAL_ variables.
    server = StdioServerParameters(command="trackseal", args=["mcp", *flags], env=dict(os.environ))
    async with Client(server) as client:

        async def call(tool: str, **arguments: object) -> None:
            reply = await client.call_tool(tool, arguments)
            print(f"> {tool}\n{reply.content[0].text}")

        await call("search_notes", query="bench")
        await call("visits", zone="bench")
        await call("submit_note", **LESSON)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1:]))
