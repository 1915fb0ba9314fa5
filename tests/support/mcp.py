"""The MCP SDK's own client, for tests that don't await."""

import os
import sys
from contextlib import contextmanager

from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters
from mcp.client.oauth import BearerAuth

from pipeline.mcp.replies import REPLY_CHARS

COMMAND = [sys.executable, "-m", "pipeline.cli", "mcp"]


class Planner:
    def __init__(self, portal, client):
        self._portal, self._client = portal, client

    def tools(self):
        return {tool.name: tool for tool in self._portal.call(self._client.list_tools).tools}

    def result(self, tool, **arguments):
        found = self._portal.call(self._client.call_tool, tool, arguments)
        assert len(found.content[0].text) <= REPLY_CHARS
        return found

    def __call__(self, tool, **arguments):
        found = self.result(tool, **arguments)
        assert not found.is_error, found.content[0].text
        return found.content[0].text

    def fails(self, tool, **arguments):
        found = self.result(tool, **arguments)
        assert found.is_error, found.content[0].text
        return found.content[0].text.splitlines()[-1]


@contextmanager
def connected(server, **options):
    with (
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(Client(server, **options)) as client,
    ):
        yield Planner(portal, client)


def over_http(site, secret, **options):
    return connected(f"{site.url}/mcp", auth=BearerAuth(secret), **options)


def over_stdio(*flags, **options):
    arguments = [*COMMAND[1:], *map(str, flags)]
    server = StdioServerParameters(command=COMMAND[0], args=arguments, env=dict(os.environ))
    return connected(server, **options)
