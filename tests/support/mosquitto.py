"""Debian's Mosquitto on loopback, a publisher for it, and certificates for TLS."""

import datetime
import getpass
import ipaddress
import os
import shutil
import socket
import subprocess
from contextlib import contextmanager

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from paho.mqtt import client as paho

from tests.support.kafka import eventually

USERNAME, PASSWORD = "bridge", "correct horse"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def make_certificate(folder):
    """The paths of a self-signed certificate for 127.0.0.1, and of its key."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "test")])
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    address = x509.IPAddress(ipaddress.ip_address("127.0.0.1"))
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(x509.SubjectAlternativeName([address]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem, paths = serialization.Encoding.PEM, (folder / "cert.pem", folder / "cert.key")
    paths[0].write_bytes(certificate.public_bytes(pem))
    form = serialization.PrivateFormat.PKCS8
    paths[1].write_bytes(key.private_bytes(pem, form, serialization.NoEncryption()))
    return paths


class Mosquitto:
    """`url` is open to all. `secure_url` needs TLS, a client certificate and the password."""

    def __init__(self, folder):
        self._program = shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin")
        if self._program is None:
            pytest.skip("no Mosquitto: apt-get install mosquitto")
        self._port, secure_port = free_port(), free_port()
        self.url = f"mqtt://127.0.0.1:{self._port}"
        self.secure_url = f"mqtts://127.0.0.1:{secure_port}"
        self.certificate, self.key = make_certificate(folder)
        passwords = folder / "passwords"
        subprocess.run(["mosquitto_passwd", "-c", "-b", passwords, USERNAME, PASSWORD], check=True)
        self._settings = folder / "mosquitto.conf"
        self._settings.write_text(
            f"per_listener_settings true\nuser {getpass.getuser()}\nlog_dest none\n"
            f"persistence true\npersistence_location {folder}/\nmax_queued_messages 0\n"
            f"listener {self._port} 127.0.0.1\nallow_anonymous true\n"
            f"listener {secure_port} 127.0.0.1\npassword_file {passwords}\n"
            f"cafile {self.certificate}\ncertfile {self.certificate}\nkeyfile {self.key}\n"
            "require_certificate true\n"
        )

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        self._process = subprocess.Popen([self._program, "-c", self._settings])
        eventually(self._listens, 20)

    def stop(self):
        self._process.terminate()
        self._process.wait()

    @contextmanager
    def publisher(self, will=None):
        client = paho.Client(paho.CallbackAPIVersion.VERSION2, reconnect_on_failure=False)
        if will:
            client.will_set(will.topic, will.payload, qos=1, retain=True)
        client.connect("127.0.0.1", self._port)
        client.socket().setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        client.loop_start()
        try:
            yield client
        finally:
            if will:
                client.socket().shutdown(socket.SHUT_RDWR)
            else:
                client.disconnect()
            client.loop_stop()

    def publish(self, *messages, will=None):
        """Returns once the broker has them all. With a `will`, the link then breaks."""
        with self.publisher(will) as client:
            for sent in [client.publish(m.topic, m.payload, 1, m.retained) for m in messages]:
                sent.wait_for_publish(30)

    def _listens(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self._port)) == 0
