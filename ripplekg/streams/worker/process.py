"""A worker as a child process, and what its HTTP server says."""

import os
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from subprocess import Popen
from typing import NamedTuple

import msgspec
from prometheus_client.core import Metric
from prometheus_client.parser import text_string_to_metric_families

from ripplekg.settings import Settings
from ripplekg.streams.kafka.broker import HOST, free_ports
from ripplekg.streams.tether import tethered


class WorkerProcess(NamedTuple):
    """A worker's process, and the port of its HTTP server."""

    process: Popen[bytes]
    port: int

    def problem(self, path: str) -> str | None:
        """What `/healthz` or `/readyz` finds wrong, if anything."""
        status, text = self._get(path)
        return None if status == 200 else f"worker: {text.strip()}"

    def collect(self) -> Iterator[Metric]:
        """Its metrics; none while it is starting."""
        status, text = self._get("/metrics")
        yield from text_string_to_metric_families(text if status == 200 else "")

    def _get(self, path: str) -> tuple[int, str]:
        try:
            with closing(HTTPConnection(HOST, self.port, timeout=30)) as connection:
                connection.request("GET", path)
                response = connection.getresponse()
                return response.status, response.read().decode()
        except (OSError, HTTPException):
            return 0, "it does not answer"


@contextmanager
def worker_process(settings: Settings, output: Path | None = None) -> Iterator[WorkerProcess]:
    """Run a worker as a child process until the block ends.

    The settings travel as variables, since any user can see a command line.
    """
    [port] = free_ports(0)
    own = msgspec.structs.asdict(settings) | {"http_host": HOST, "http_port": port}
    del own["rules"]  # its parent chooses the model
    variables = {
        name: text for name, text in os.environ.items() if not name.startswith("RIPPLEKG_")
    }
    variables |= {
        f"RIPPLEKG_{name.upper()}": str(value)
        for name, value in own.items()
        if isinstance(value, str | int | float)
    }
    with tethered([sys.executable, "-P", "-m", "ripplekg", "worker"], output, variables) as process:
        yield WorkerProcess(process, port)
