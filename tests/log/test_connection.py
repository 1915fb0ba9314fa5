"""TLS and SASL: the settings, and a real broker that demands them."""

import datetime
import ipaddress
from contextlib import closing

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import pkcs12
from pydantic import ValidationError

from infra.broker import NoBrokerError, new_broker
from infra.launchers import JavaBroker, free_port
from infra.workers import Worker
from pipeline import Observation, Store
from pipeline.events.errors import InputError, StoreError
from pipeline.events.topics import Topic
from pipeline.log.connection import BrokerSecurity, addresses
from pipeline.log.interface import Entry
from pipeline.log.kafka import KafkaLog

PASSWORD = "correct-horse"
PEM = serialization.Encoding.PEM
LOCKED = serialization.BestAvailableEncryption(PASSWORD.encode())
LOGIN = {"username": "fleet", "password": PASSWORD}


def certify(name, authority=None):
    """A key and its certificate for 127.0.0.1, signed by `authority` or by itself."""
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name.from_rfc4514_string(f"CN={name}")
    signer, issuer = (authority[0], authority[1].subject) if authority else (key, subject)
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(
        issuer, subject, key.public_key(), x509.random_serial_number(), now - day, now + day
    )
    builder = builder.add_extension(x509.BasicConstraints(not authority, None), critical=True)
    for extension in (
        x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]),
        x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
        x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()),
        x509.KeyUsage(True, False, False, False, False, not authority, False, False, False),
    ):
        builder = builder.add_extension(extension, critical=False)
    return key, builder.sign(signer, hashes.SHA256())


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("certificates")
    authority = certify("authority")
    (folder / "ca.pem").write_bytes(authority[1].public_bytes(PEM))
    key, certificate = certify("client", authority)
    (folder / "client.pem").write_bytes(certificate.public_bytes(PEM))
    pkcs8 = serialization.PrivateFormat.PKCS8
    (folder / "client.key").write_bytes(key.private_bytes(PEM, pkcs8, LOCKED))
    own = pkcs12.serialize_key_and_certificates(b"k", *certify("broker", authority), None, LOCKED)
    (folder / "keystore.p12").write_bytes(own)
    trusted = pkcs12.serialize_java_truststore(
        [pkcs12.PKCS12Certificate(authority[1], b"ca")], LOCKED
    )
    (folder / "truststore.p12").write_bytes(trusted)
    return folder


@pytest.fixture(scope="module")
def ports(files):
    """The address of each listener of a broker with TLS, client certificates and SASL."""
    try:
        broker = new_broker(files / "broker")
    except NoBrokerError as error:
        pytest.skip(str(error))
    if not isinstance(broker, JavaBroker):
        pytest.skip("TLS and SASL need a local Kafka: set KAFKA_HOME or install micromamba.")
    broker.listeners |= {name: free_port() for name in ("SSL", "SASL_SSL", "SASL_PLAINTEXT")}
    for store in ("keystore", "truststore"):
        values = {"location": files / f"{store}.p12", "password": PASSWORD, "type": "PKCS12"}
        broker.settings |= {f"ssl.{store}.{name}": value for name, value in values.items()}
    broker.settings |= {"ssl.client.auth": "required", "ssl.key.password": PASSWORD}
    broker.settings["sasl.enabled.mechanisms"] = "PLAIN,SCRAM-SHA-512"
    for listener in ("listener.name.sasl_ssl", "listener.name.sasl_plaintext"):
        modules = "org.apache.kafka.common.security"
        broker.settings |= {
            f"{listener}.plain.sasl.jaas.config": (
                f'{modules}.plain.PlainLoginModule required user_fleet="{PASSWORD}";'
            ),
            f"{listener}.scram-sha-512.sasl.jaas.config": (
                f"{modules}.scram.ScramLoginModule required;"
            ),
        }
    with broker:
        broker.add_scram_user("fleet", PASSWORD)
        yield {name: f"127.0.0.1:{port}" for name, port in broker.listeners.items()}


def client_certificate(files):
    paths = {"ca_file": "ca.pem", "cert_file": "client.pem", "key_file": "client.key"}
    return {name: files / path for name, path in paths.items()} | {"key_password": PASSWORD}


def test_secrets_are_not_shown_in_settings_or_their_errors(files):
    security = BrokerSecurity(**LOGIN, **client_certificate(files))
    with pytest.raises(ValidationError, match="go together") as refused:
        BrokerSecurity(password=PASSWORD)
    assert PASSWORD not in f"{security!r} {security.model_dump_json()} {refused.value}"


@pytest.mark.parametrize(
    "settings",
    [{"tls": False, "ca_file": "ca.pem"}, {"key_file": "k"}, {"mechanism": "PLAIN"}, {"ssl": True}],
)
def test_settings_that_would_silently_weaken_security_are_refused(settings):
    with pytest.raises(ValidationError):
        BrokerSecurity(**settings)


@pytest.mark.parametrize(
    ("change", "named"),
    [({"ca_file": "absent.pem"}, "ca_file.*absent.pem"), ({"key_password": None}, "key_password")],
)
def test_an_unusable_file_is_named(files, change, named):
    with pytest.raises(InputError, match=named):
        BrokerSecurity(**client_certificate(files) | change).client_options()


@pytest.mark.kafka
def test_a_guarded_broker_admits_the_right_settings_and_explains_the_wrong_ones(
    ports, files, tmp_path, monkeypatch
):
    """One test, so that xdist starts this broker once."""
    trusting, certified = {"ca_file": files / "ca.pem"}, client_certificate(files)
    admitted = [
        ("SSL", certified),
        ("SASL_SSL", trusting | LOGIN),
        ("SASL_SSL", trusting | LOGIN | {"mechanism": "PLAIN"}),
        ("SASL_PLAINTEXT", LOGIN),
    ]
    for count, (listener, settings) in enumerate(admitted):
        with closing(KafkaLog(ports[listener], "direct", 1, BrokerSecurity(**settings))) as log:
            assert log.append([Entry(Topic.MEMORY, 0, b"a")]) == [count]
            assert len(list(log.scan(Topic.MEMORY, 0))) == count + 1

    refused = [
        (ports["SASL_SSL"], trusting | LOGIN | {"password": "wrong-horse"}, "refused the login"),
        (ports["SASL_SSL"], LOGIN | {"tls": True}, "certificate is not trusted"),
        (ports["SSL"].replace("127.0.0.1", "localhost"), certified, "certificate is not trusted"),
        (ports["SSL"], trusting, "TLS"),
        (ports["SSL"], {}, "TLS"),
        (ports["SASL_PLAINTEXT"], {}, "SASL"),
        (ports["PLAINTEXT"], LOGIN, "SASL"),
    ]
    for address, settings, explanation in refused:
        with pytest.raises(StoreError, match=explanation) as error:
            KafkaLog(address, "direct", 1, BrokerSecurity(**settings))
        assert "horse" not in str(error.value)

    for name, value in (trusting | LOGIN).items():
        monkeypatch.setenv(f"TRACKSEAL_KAFKA__{name.upper()}", str(value))
    monkeypatch.setenv("TRACKSEAL_PARTITIONS", "1")
    worker = Worker(ports["SASL_SSL"], "worked", tmp_path, tmp_path / "worker.out")
    try:
        with Store(tmp_path, broker=ports["SASL_SSL"], namespace="worked") as store:
            store.write(Observation(track="robot", t_ns=1, x=2, y=3))
            store.flush()
            assert store.verify().verified == 1
    finally:
        worker.end()
    assert PASSWORD not in worker.output()


@pytest.mark.parametrize("address", ["kafka-1.site:9092", "kafka", "[::1]:1", "[::ffff:127.0.0.1]"])
def test_an_address_may_be_a_name_or_ipv6_with_or_without_a_port(address):
    assert addresses(f"{address}, a:1") == [address, "a:1"]
