import ssl
import threading
from contextlib import contextmanager

from websockets.sync.server import serve

from pipeline import Store
from tests.support.cli import run
from tests.support.live import Ingest, logged
from tests.support.messages import at_ns, ruview_update
from tests.support.mosquitto import make_certificate


@contextmanager
def ruview_server(sessions, tls=None):
    """Sends one list of messages to each connection, and hangs up on all but the last."""

    def admit(connection, request):
        if request.headers.get("Authorization") != "Bearer sesame":
            return connection.respond(401, "")
        return None if request.path == "/ws/sensing" else connection.respond(404, "")

    def talk(connection):
        for text in sessions.pop(0):
            connection.send(text)
        if not sessions:
            list(connection)

    with serve(talk, "127.0.0.1", 0, process_request=admit, ssl=tls) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"{'wss' if tls else 'ws'}://127.0.0.1:{server.socket.getsockname()[1]}"


def update(second, tick, x):
    return ruview_update(second, tick, {"id": 0, "confidence": 0.9, "position": [x, 0, 2.0]})


def test_people_are_followed_through_a_restart_of_the_server(tmp_path):
    sessions = [[update(0, 7, 1.0), update(0, 7, 1.0), "{", update(1, 8, 2.0)], [update(3, 0, 9.0)]]
    certificate, key = make_certificate(tmp_path)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    tls.num_tickets = 0  # with session tickets, the client library's handshake sometimes stalls
    folder, env = tmp_path / "store", {"TRACKSEAL_RUVIEW_TOKEN": "sesame"}
    with (
        Store(folder) as store,
        ruview_server(sessions, tls) as url,
        Ingest(
            folder, "ruview", url, "--name", "hall", "--ca-file", certificate, env=env
        ) as ingest,
    ):
        ingest.until(lambda: len(logged(store._wiring.log)) == 4)
        summary = ingest.stop()
        assert (summary["messages"], summary["accepted"], summary["rejected"]) == (5, 4, 1)
        between = store.where("hall/0", at_ns(0.5))
        assert (between.frame, between.x, between.y) == ("ruview", 1.5, 2)
        assert store.where("hall/0", at_ns(2)).status == "last_seen"


def test_a_missing_token_or_a_wrong_path_says_what_to_give(tmp_path):
    (tmp_path / "token").write_text("sesame\r\n")
    flags = "--store", tmp_path / "store", "--json"
    with ruview_server([]) as url:
        refused = run("ingest", "ruview", url, *flags)
        missed = run("ingest", "ruview", f"{url}/ws", "--token-file", tmp_path / "token", *flags)
    assert (refused.code, missed.code) == (2, 2)
    assert "TRACKSEAL_RUVIEW_TOKEN" in refused.lines[0]["message"]
    assert "/ws/sensing" in missed.lines[0]["message"]
