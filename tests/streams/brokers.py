"""Three real brokers on loopback, each of which is also a controller."""

import uuid
from contextlib import ExitStack

import psutil

from ripplekg.streams.kafka.broker import HOST, free_ports, starting_broker
from tests.streams.harness import until

NODES = (1, 2, 3)
_PROPERTIES = {
    "offsets.topic.replication.factor": "3",
    "min.insync.replicas": "2",
    # So that a dead broker loses its partitions within seconds.
    "broker.heartbeat.interval.ms": "500",
    "broker.session.timeout.ms": "3000",
    "initial.broker.registration.timeout.ms": "600000",
    "num.io.threads": "3",
}


class Brokers(ExitStack):
    def __init__(self, folder):
        super().__init__()
        ports = free_ports(*[0] * 2 * len(NODES))
        self._ports = dict(zip(NODES, zip(ports[::2], ports[1::2], strict=True), strict=True))
        self._folder, self._id = folder, "c" + uuid.uuid4().hex[:20] + "A"
        self._stacks = {node: self.enter_context(ExitStack()) for node in NODES}
        self._running = {}
        self.address = ",".join(f"{HOST}:{port}" for port, _ in self._ports.values())

    def start(self, *nodes):
        """Without waiting, since a broker is not up before most controllers are."""
        voters = ",".join(f"{node}@{HOST}:{port}" for node, (_, port) in self._ports.items())
        for node in nodes:
            port, controller = self._ports[node]
            properties = _PROPERTIES | {
                "node.id": str(node),
                "listeners": f"PLAINTEXT://{HOST}:{port},CONTROLLER://{HOST}:{controller}",
                "controller.quorum.voters": voters,
            }
            broker = starting_broker(0, self._folder / f"kafka-{node}", properties, self._id)
            self._running[node] = self._stacks[node].enter_context(broker)

    def wait(self):
        until(lambda: all(one.has_started() for one in self._running.values()))

    def stop(self, node, kill=False):
        broker = self._running.pop(node)
        [java] = psutil.Process(broker.process.pid).children()
        java.kill() if kill else java.terminate()
        broker.process.wait()
        self._stacks[node].close()

    def __exit__(self, *_):
        for broker in self._running.values():  # if asked, the last would wait for a controller
            broker.process.kill()
        return super().__exit__(*_)
