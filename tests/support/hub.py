"""A stand-in for the Hugging Face hub on loopback: the two requests that a sync makes."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

# It reads HF_ENDPOINT once, which must not be while a test points that at the stand-in.
import huggingface_hub.constants  # noqa: F401


class Hub(ThreadingHTTPServer):
    def __init__(self, repo):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.repo, self.url = repo, f"http://127.0.0.1:{self.server_port}"
        self.commits, self.refs, self.requests = {}, {}, []
        self.down = False
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def commit(self, files, ref="main"):
        sha = hashlib.sha1(repr(sorted(files.items())).encode()).hexdigest()
        self.commits[sha] = {path: text.encode() for path, text in files.items()}
        self.refs[ref] = sha
        return sha


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, unquote(urlsplit(self.path).path)
        hub.requests.append((self.command, path))
        info = re.fullmatch(f"/api/datasets/{hub.repo}/revision/(.+)", path)
        file = re.fullmatch(f"/datasets/{hub.repo}/resolve/([^/]+)/(.+)", path)
        revision = (info or file or [None, None])[1]
        files = hub.commits.get(sha := hub.refs.get(revision, revision))
        if hub.down:
            self._reply(503, b"{}")
        elif files is None or (file and file[2] not in files):
            self._reply(404, b"{}")
        elif info:
            siblings = [{"rfilename": name, "size": len(each)} for name, each in files.items()]
            self._reply(
                200, json.dumps({"id": hub.repo, "sha": sha, "siblings": siblings}).encode()
            )
        else:
            self._reply(200, files[file[2]], sha)

    do_HEAD = do_GET

    def _reply(self, status, body, commit=""):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", f'"{hashlib.sha1(body).hexdigest()}"')
        self.send_header("X-Repo-Commit", commit)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass
