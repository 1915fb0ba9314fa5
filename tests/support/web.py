"""A real server on a free loopback port, in a thread of the test's process."""

import itertools
import threading
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace

import httpx

from pipeline.api.admin import open_admin
from pipeline.api.session import Session
from pipeline.api.settings import load_settings
from pipeline.events.observation import Observation
from pipeline.keys.tokens import Role, Token, Tokens
from pipeline.web.options import Options
from pipeline.web.server import Server


class Site:
    """`with Site(tmp_path) as site: site.client(Role.READ, tracks=["a*"]).get("/v1/tracks")`"""

    def __init__(self, folder, *, broker=None, namespace=None, **options):
        self.folder = folder
        self._where = {"broker": broker, "namespace": namespace}
        self._options = Options(port=0, **options)
        self._numbers = itertools.count(1)

    def __enter__(self):
        with ExitStack() as stack:
            settings = load_settings(store=self.folder, **self._where)
            settings = settings.model_copy(update={"embedding_model": "none"})
            self.store = stack.enter_context(open_admin(settings))
            self.tokens = stack.enter_context(closing(Tokens(self.folder, settings.namespace)))
            server = stack.enter_context(Server(self.store, self._options))
            self.url, self.link = server.url, server.link
            ready = threading.Event()
            thread = threading.Thread(target=server.run, args=(ready.set,))
            thread.start()
            stack.callback(thread.join)
            stack.callback(server.stop)
            assert ready.wait(30), "the server didn't start"
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    @contextmanager
    def stopped(self):
        """Afterwards a new server runs on the same port, with a new link."""
        self._options = replace(self._options, port=int(self.url.rpartition(":")[2]))
        self.__exit__()
        try:
            yield
        finally:
            self.__enter__()

    def secret(self, *roles, name=None, **scope):
        name = name or f"token-{next(self._numbers)}"
        return self.tokens.create(name, roles or [Role.OPERATE], 3600, **scope)[1]

    def client(self, *roles, **token):
        """A client with a new token, by default an operator's."""
        return self.anonymous({"authorization": f"Bearer {self.secret(*roles, **token)}"})

    def anonymous(self, headers=None):
        # Plain HTTP, so loading certificates would only be slow.
        options = {"timeout": 60, "trust_env": False, "verify": False}
        return self._stack.enter_context(
            httpx.Client(base_url=self.url, headers=headers, **options)
        )


START_S = 1_700_000_000


def walk(track, seconds, *, y=0.0, frame="map"):
    """An observation at each of `seconds` after START_S, moving along x at 1 m/s."""
    return [
        Observation(track=track, t_ns=round((START_S + s) * 1000) * 10**6, x=s, y=y, frame=frame)
        for s in seconds
    ]


def session(store, *roles, tracks=("*",), robots=("*",), cell=None):
    """The store through a token, by default an operator's."""
    scope = {"tracks": tracks, "robots": robots, "cell": cell}
    token = Token(name="ada", roles=roles or [Role.OPERATE], **scope, created_ns=0, expires_ns=1)
    return Session(store, token)
