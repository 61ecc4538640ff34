"""A real Apache Kafka for any test that asks for `broker`."""

from pathlib import Path

import docker
import pytest
import yaml

from ripplekg.streams.kafka.broker import HOST, free_ports, local_broker

_COMPOSE = Path(__file__).parents[2] / "deploy" / "compose.yml"
SHIPPED_KAFKA = yaml.safe_load(_COMPOSE.read_text())["services"]["kafka"]


def docker_answers():
    try:
        return docker.from_env(timeout=5).ping()
    except (docker.errors.DockerException, OSError):
        return False


@pytest.fixture(scope="session")
def broker():
    """HOST:PORT of a broker that all tests share, so each should use its own topic prefix."""
    if docker_answers():
        from testcontainers.core.container import DockerContainer
        from testcontainers.core.wait_strategies import LogMessageWaitStrategy

        [port] = free_ports(0)
        container = DockerContainer(SHIPPED_KAFKA["image"]).with_envs(
            **SHIPPED_KAFKA["environment"]
            | {
                "KAFKA_ADVERTISED_LISTENERS": f"INSIDE://{HOST}:19092,OUTSIDE://{HOST}:{port}",
                "KAFKA_GROUP_MIN_SESSION_TIMEOUT_MS": "1000",
                "KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS": "0",
                "KAFKA_LOG_RETENTION_MS": "-1",
            }
        )
        container.with_bind_ports(9092, (HOST, port))
        with container.waiting_for(LogMessageWaitStrategy("Kafka Server started")):
            yield f"{HOST}:{port}"
    else:
        with local_broker() as address:
            yield address
