import re
import signal
import socket
import ssl
import subprocess
import sys
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import httpx
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support.cli import run
from tests.support.web import START_S, Site

ROWS = [{"track": "secret-cart", "t": START_S + n, "x": 12.3456, "y": n} for n in range(20)]


@contextmanager
def serve(folder):
    command = [sys.executable, "-m", "pipeline.cli", "serve", "--port", "0", "--store", folder]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, **pipes) as process:
        try:
            link = next(line for line in process.stdout if "token=" in line)
            url, secret = re.fullmatch(r"(http://127.0.0.1:\d+)/#token=(\w+)\n", link).groups()
            headers = {"authorization": f"Bearer {secret}"}
            with httpx.Client(base_url=url, headers=headers, timeout=60, trust_env=False) as client:
                yield process, client
        finally:
            process.kill()


def test_it_shares_the_store_logs_nothing_and_stops_cleanly(tmp_path):
    with serve(tmp_path) as (process, client):
        assert client.post("/v1/observations", json=ROWS).json()["accepted"] == 20
        assert run("flush", "--store", tmp_path).code == 0
        answer = client.get("/v1/where", params={"track": "secret-cart", "at": START_S + 3})
        assert answer.json()["receipts"]
        assert client.get("/v1/where?track=secret-carts&at=12.3456").status_code == 404
        process.send_signal(signal.SIGTERM)
        assert process.stdout.read() == ""
        assert process.wait(30) == 0
    (token,) = run("token", "list", "--store", tmp_path, "--json").lines
    assert token["state"] == "revoked"


def test_what_was_acknowledged_survives_a_kill(tmp_path):
    with serve(tmp_path) as (process, client):
        assert client.post("/v1/observations", json=ROWS).status_code == 200
        process.kill()
    assert run("flush", "--store", tmp_path).code == 0
    assert run("tracks", "--store", tmp_path, "--json").lines[0]["observations"] == 20
    assert run("verify", "--store", tmp_path).code == 0


def test_a_taken_port_is_explained(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = run("serve", "--port", taken.getsockname()[1], "--store", tmp_path)
    assert result.code == 2 and "already in use" in result.err and "--port" in result.err


@pytest.mark.parametrize("content", [None, "not a certificate"])
def test_an_unusable_certificate_is_explained(tmp_path, content):
    if content:
        (tmp_path / "cert.pem").write_text(content)
    result = run("serve", "--port", 0, "--tls-cert", tmp_path / "cert.pem", "--store", tmp_path)
    assert result.code == 2 and "--tls-cert" in result.err


def test_it_speaks_https_with_a_certificate(tmp_path):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=localhost")
    period = now - timedelta(days=1), now + timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, *period)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName("localhost")]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem, form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    path = tmp_path / "both.pem"
    path.write_bytes(
        certificate.public_bytes(pem) + key.private_bytes(pem, form, serialization.NoEncryption())
    )
    with Site(tmp_path, tls_cert=path, host_names=("localhost",)) as site:
        assert site.link.startswith("https://localhost:")
        trust = ssl.create_default_context(cafile=path)
        assert httpx.get(f"{site.url}/healthz", verify=trust, trust_env=False).status_code == 200


def test_it_says_which_store_it_serves(tmp_path):
    command = [sys.executable, "-m", "pipeline.cli", "serve", "--port", "0", "--namespace", "lab"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as process:
        lines = [process.stdout.readline() for _ in range(2)]
        process.kill()
    assert lines[1] == f"Store: {tmp_path}/.trackseal, namespace lab\n"
