"""TLS, mutual TLS and SASL, on a local broker with a listener for each."""

import json
import subprocess
from contextlib import nullcontext

import pytest
import trustme
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    load_pem_private_key,
)

from ripplekg.errors import RippleError
from ripplekg.settings import Settings
from ripplekg.streams.kafka import cluster
from ripplekg.streams.kafka.broker import free_ports, java_command, running_broker
from tests.streams.harness import Site, event

PASSWORD = "correct-horse-7"
MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")


def format_with_scram_user(folder):
    config = folder / "format.properties"
    config.write_text(
        f"log.dirs={folder / 'data'}\nnode.id=1\nprocess.roles=controller\n"
        "listeners=CONTROLLER://127.0.0.1:1\ncontroller.listener.names=CONTROLLER\n"
        "controller.quorum.voters=1@127.0.0.1:1\n"
    )
    users = [f"--add-scram={kind}=[name=ripple,password={PASSWORD}]" for kind in MECHANISMS[1:]]
    arguments = ["format", "--cluster-id=cmlwcGxla2ctdGVzdC0wMQ", f"--config={config}", *users]
    subprocess.run([*java_command(), "kafka.tools.StorageTool", *arguments], check=True)


@pytest.fixture(scope="module")
def secured(tmp_path_factory):
    """The settings that reach each listener."""
    folder = tmp_path_factory.mktemp("secured")
    authority = trustme.CA(key_type=trustme.KeyType.RSA)
    ca, server, cert, key = (str(folder / f"{name}.pem") for name in ("ca", "server", "me", "key"))
    authority.cert_pem.write_to_path(ca)
    issued = authority.issue_cert("127.0.0.1", key_type=trustme.KeyType.RSA)
    private = load_pem_private_key(issued.private_key_pem.bytes(), None)
    pkcs8 = private.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())  # for Java
    (folder / "server.pem").write_bytes(pkcs8 + issued.cert_chain_pems[0].bytes())
    client = authority.issue_cert("client")
    client.cert_chain_pems[0].write_to_path(cert)
    client.private_key_pem.write_to_path(key)

    protocols = {"TLS": "SSL", "MUTUAL": "SSL", "LOGIN": "SASL_SSL", "BARE": "SASL_PLAINTEXT"}
    protocols["BOTH"] = "SASL_SSL"
    ports = free_ports(*[0] * len(protocols))
    at = {name: f"127.0.0.1:{port}" for name, port in zip(protocols, ports, strict=True)}
    protocols |= {"PLAINTEXT": "PLAINTEXT", "CONTROLLER": "PLAINTEXT"}
    advertised = [f"{name}://{at[name]}" for name in at if name != "BARE"]
    advertised.append("BARE://" + at["BARE"].replace("127.0.0.1", "localhost"))
    properties = {
        "listeners": ",".join(["{listeners}", *(f"{name}://{at[name]}" for name in at)]),
        "listener.security.protocol.map": ",".join(map(":".join, protocols.items())),
        "advertised.listeners": ",".join(["{listeners}", *advertised]),
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": server,
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": ca,
        "listener.name.mutual.ssl.client.auth": "required",
        "listener.name.both.ssl.client.auth": "required",
        "sasl.enabled.mechanisms": ",".join(MECHANISMS),
    }
    modules = "org.apache.kafka.common.security"
    for listener in ("login", "bare", "both"):
        for kind in MECHANISMS:
            properties[f"listener.name.{listener}.{kind.lower()}.sasl.jaas.config"] = (
                f'{modules}.plain.PlainLoginModule required user_ripple="{PASSWORD}";'
                if kind == "PLAIN"
                else f"{modules}.scram.ScramLoginModule required;"
            )
    format_with_scram_user(folder)
    user = {"sasl_username": "ripple", "sasl_password": PASSWORD}
    identity = {"tls_ca": ca, "tls_cert": cert, "tls_key": key}
    with running_broker(data_dir=folder / "data", properties=properties):
        yield {
            "tls": {"broker": at["TLS"], "tls_ca": ca},
            "mutual": {"broker": at["MUTUAL"], **identity},
            "both": {"broker": at["BOTH"], "sasl_mechanism": "SCRAM-SHA-512", **identity, **user},
            "bare": {"broker": at["BARE"], "sasl_mechanism": "SCRAM-SHA-256", **user},
            **{
                kind: {"broker": at["LOGIN"], "tls_ca": ca, "sasl_mechanism": kind, **user}
                for kind in MECHANISMS
            },
        }


@pytest.mark.parametrize("way", ["tls", "mutual", "bare", *MECHANISMS])
def test_admin_producer_and_reader_get_in(secured, tmp_path, way):
    site = Site(folder=tmp_path, **secured[way])
    site.send(event("in"))
    assert site.read("events") == [event("in")]


def test_the_commands_get_in_and_keep_the_password_to_themselves(secured, tmp_path):
    source = tmp_path / "events.jsonl"
    source.write_text(json.dumps(event("through")))
    with Site(folder=tmp_path, **secured["both"]) as site:
        worker = site.worker(log_level="debug")
        produced = site.run("produce", source)
        consumed = site.run("consume", "--count", 1)
        assert json.loads(consumed.stdout)["event_id"] == "through"
        shown = produced.stderr + consumed.stderr + worker.get("/metrics")[1] + worker.output
    assert PASSWORD not in shown
    files = [path for path in site.home.rglob("*") if path.is_file()]
    assert files and not any(PASSWORD.encode() in path.read_bytes() for path in files)


@pytest.mark.parametrize(
    ("way", "changes", "words"),
    [
        ("tls", {"tls_ca": None}, "TLS and SASL settings"),
        ("tls", {"tls_ca": None, "tls": True}, "certificate verify failed"),
        ("mutual", {"tls_cert": None, "tls_key": None}, "(?i)certificate|TLS"),
        ("PLAIN", {"sasl_password": "wrong-secret"}, "Authentication failed"),
        ("SCRAM-SHA-256", {"sasl_password": "wrong-secret"}, "Authentication failed"),
        ("bare", dict.fromkeys(["sasl_mechanism", "sasl_username", "sasl_password"]), "SASL"),
    ],
)
def test_wrong_credentials_give_their_cause(secured, tmp_path, way, changes, words):
    site = Site(folder=tmp_path, **secured[way] | changes)
    with pytest.raises(RippleError, match=words) as raised, site.cluster.explaining_errors():
        site.create_topics()
    assert "wrong-secret" not in str(raised.value)


@pytest.mark.parametrize(
    ("broker", "changes", "is_refused"),
    [
        ("kafka.invalid:9092", {}, True),
        ("127.0.0.1:9092,192.0.2.1:9092", {}, True),
        ("127.0.0.1.invalid:9092", {}, True),
        ("127.0.0.1:9092,localhost:9092,[::1]:9092", {}, False),
        ("kafka.invalid:9092", {"plaintext_password": True}, False),
        ("kafka.invalid:9092", {"tls": True}, False),
        ("kafka.invalid:9092", {"sasl_mechanism": "SCRAM-SHA-512"}, False),
    ],
)
def test_a_password_leaves_the_machine_in_the_clear_only_if_asked(broker, changes, is_refused):
    """Making a Cluster opens no connection."""
    login = {"sasl_mechanism": "PLAIN", "sasl_username": "ripple", "sasl_password": PASSWORD}
    with pytest.raises(RippleError, match="in the clear") if is_refused else nullcontext():
        cluster.Cluster(Settings(broker=broker, **login | changes))


def test_nor_does_it_go_to_a_host_that_a_broker_on_loopback_names(secured, tmp_path, monkeypatch):
    site = Site(folder=tmp_path, **secured["bare"] | {"sasl_mechanism": "PLAIN"})
    site.create_topics()
    monkeypatch.setattr(cluster, "is_loopback", lambda host: host == "127.0.0.1")
    with pytest.raises(RippleError, match="to localhost in the clear"):
        site.create_topics()


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"sasl_password": "alone"}, "set all of"),
        ({"tls_ca": "no-such.pem"}, "no-such.pem"),
        ({"tls_key": "key.pem"}, "needs tls_cert"),
        ({"broker": "me:secret@127.0.0.1"}, r"HOST:PORT, not '127\.0\.0\.1'"),
    ],
)
def test_incomplete_settings_are_refused_before_connecting(broker, tmp_path, settings, words):
    with pytest.raises(RippleError, match=words):
        Site(folder=tmp_path, **{"broker": broker, **settings})
