"""The local broker, and the processes that must not outlive their parent."""

import asyncio
import os
import socket
import subprocess
import sys
from contextlib import ExitStack

import psutil
import pytest
from aiokafka.errors import KafkaConnectionError

from ripplekg.errors import RippleError
from ripplekg.streams.kafka import cluster
from ripplekg.streams.kafka.broker import HOST, free_ports, local_broker
from ripplekg.streams.tether import tethered
from tests.streams.harness import Site, event, until

SLEEPER = [sys.executable, "-c", "import time; time.sleep(600)"]


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.broker
def test_a_killed_broker_command_leaves_its_topics_and_no_kafka_and_a_worker_goes_on(tmp_path):
    [port] = free_ports(0)
    home = tmp_path / "home of Kafka é"
    command = [sys.executable, "-m", "ripplekg", "broker", "--port", str(port), "--home", home]
    env = os.environ | {"TMPDIR": str(tmp_path)}  # a killed process cannot tidy up
    with (
        subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=env) as first,
        Site(f"{HOST}:{port}", tmp_path) as site,
    ):
        try:
            assert first.stdout.readline() == f"Kafka is listening on {HOST}:{port}\n"
            worker = site.worker()
            site.send(event("before"))
            site.sets(1)
            children = psutil.Process(first.pid).children(recursive=True)
            processes = [*children, psutil.Process(worker.process.pid)]
            sockets = [one for process in processes for one in process.net_connections()]
            listening = [one.laddr.ip for one in sockets if one.status == psutil.CONN_LISTEN]
            assert listening == [HOST] * 3  # clients, the controller, and the worker's metrics
        finally:
            first.kill()
        until(lambda: all(map(is_gone, children)))
        with local_broker(port, home / "kafka"):
            site.send(event("after"))
            until(lambda: site.sets(1).keys() == {"before", "after"})
            worker.stop()


@pytest.mark.broker
def test_a_temporary_broker_leaves_nothing(tmp_path):
    command = [sys.executable, "-m", "ripplekg", "broker", "--port", "0", "--temporary"]
    options = {"cwd": tmp_path, "env": os.environ | {"TMPDIR": str(tmp_path)}}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options) as running:
        assert "listening" in running.stdout.readline() and list(tmp_path.iterdir())
        running.terminate()
    assert running.returncode == 0 and not list(tmp_path.iterdir())


def test_a_child_ends_with_the_block_even_if_its_guard_was_killed():
    with tethered(SLEEPER) as guard:
        [child] = until(psutil.Process(guard.pid).children)
        guard.kill()
    until(lambda: is_gone(child), seconds=30)


@pytest.mark.broker
def test_a_busy_port_is_named():
    with socket.create_server((HOST, 0)) as busy:
        port = busy.getsockname()[1]
        with pytest.raises(RippleError, match=f"port {port}"), local_broker(port):
            pass


def test_an_unreachable_broker_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "_CONNECT_SECONDS", 0)
    with socket.socket() as deaf:
        deaf.bind((HOST, 0))
        site = Site(f"{HOST}:{deaf.getsockname()[1]}", tmp_path)
        message = f"cannot reach Kafka at {site.settings.broker}: nothing is listening"
        with pytest.raises(RippleError, match=message), site.cluster.explaining_errors():
            site.create_topics()


@pytest.mark.broker
def test_a_broker_that_has_gone_is_named(tmp_path):
    async def outlive(site, stack):
        async with site.cluster.producer() as producer:
            stack.close()
            while await producer.client.force_metadata_update():
                pass
            await producer.client.force_metadata_update()
            raise KafkaConnectionError

    with ExitStack() as stack:
        site = Site(stack.enter_context(local_broker()), tmp_path)
        with (
            pytest.raises(RippleError, match="nothing is listening"),
            site.cluster.explaining_errors(),
        ):
            asyncio.run(outlive(site, stack))
