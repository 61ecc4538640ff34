"""A broker, workers and a trainer, and the things that can happen to them."""

import resource
import shutil
import signal
import subprocess
import time
from collections import Counter
from contextlib import ExitStack, contextmanager

from ripplekg.errors import RippleError
from ripplekg.storage.registry import Registry
from ripplekg.streams.broker import free_ports, running_broker
from ripplekg.times import SECOND, parse_duration
from tests.streams.harness import Site, until

WORKERS, PARTITIONS = 3, 6


def mount(*arguments):
    return subprocess.run(["mount", *map(str, arguments)], capture_output=True).returncode == 0


class Machine:
    """A home with a disk of its own for the store. The models are shared."""

    def __init__(self, site, name, stack):
        self.site, self.home, self.running = site, site.folder / name, None
        self.stores = self.home / "stores"
        self.stores.mkdir(parents=True)
        (self.home / "models").symlink_to(site.home / "models")
        self.has_tmpfs = mount("-t", "tmpfs", "-o", "size=2g", "tmpfs", self.stores)
        if self.has_tmpfs:
            stack.callback(subprocess.run, ["umount", self.stores], check=True)

    def start(self):
        self.running = self.site.worker(home=self.home)

    def kill(self):
        self.running.process.kill()
        self.running.process.wait()

    @contextmanager
    def full_disk(self):
        if not self.has_tmpfs:
            resource.prlimit(self.running.process.pid, resource.RLIMIT_FSIZE, (4096, 4096))
            yield
            return

        def shrink():
            used = shutil.disk_usage(self.stores).used  # with the files that have no name
            return mount("-o", f"remount,size={max(used, 4096)}", self.stores)

        until(shrink)
        yield
        assert mount("-o", "remount,size=2g", self.stores)


class Deployment:
    """Each method named in FAULTS is one. It calls `feed` once, to keep events flowing."""

    def __init__(self, folder, chance, stack, **settings):
        self._chance, self._kafka = chance, stack.enter_context(ExitStack())
        [self._port] = free_ports(0)
        self._data = folder / "kafka"
        self._start_broker()
        self.site = site = Site(self._broker.address, folder, partitions=PARTITIONS, **settings)
        self.machines = [Machine(site, f"machine-{n}", stack) for n in range(WORKERS + 1)]
        stack.callback(site.kill_all)
        self.members, self.trainer = self.machines[:WORKERS], None
        self.slowest_stop, self.unprovoked_exits = 0.0, Counter()

    def supervise(self):
        """Start whatever should be running and is not, as a service manager does."""
        for machine in self.members:
            if self._is_down(machine.running):
                machine.start()
        if self._is_down(self.trainer):
            self.trainer = self.site.worker(command="trainer")

    def wait_for(self, condition):
        return until(lambda: self.supervise() or condition(), seconds=600)

    def switch_model(self, versions):
        registry = Registry(self.site.home)
        registry.choose(next(one for one in versions if one != registry.chosen()))

    def kill_9(self, feed):
        machine = self._victim(feed)
        machine.kill()
        machine.start()

    def sigterm(self, feed):
        machine = self._victim(feed)
        self._stop(machine)
        machine.start()

    def freeze(self, feed):
        process = self._victim(feed).running.process
        process.send_signal(signal.SIGSTOP)
        time.sleep(parse_duration(self.site.settings.session_timeout) / SECOND + 4)
        process.send_signal(signal.SIGCONT)

    def join_or_leave(self, feed):
        machine = self._victim(feed)
        if len(self.members) > WORKERS:
            self._stop(machine)
            self.members.remove(machine)
        else:
            self.members = list(self.machines)

    def restart_broker(self, feed):
        self._victim(feed)
        if self._chance.random() < 0.5:
            self._broker.process.kill()
            self._broker.process.wait()
        self._kafka.close()
        until(self._port_is_free)
        self._start_broker()

    def fill_disk(self, feed):
        machine = self._victim(lambda: None)
        with machine.full_disk():
            feed()
            assert "cannot write to the store" in machine.running.error()
        machine.start()

    def delete_store(self, feed):
        """From under a running worker, which is then killed. Some have a snapshot to start from."""
        machine = self._victim(feed)
        if self._chance.random() < 0.5:
            taken = self.site.run("snapshot", home=machine.home)
            assert taken.returncode == 0, taken.stderr
        for file in machine.stores.glob("*.duckdb*"):
            file.unlink()
        time.sleep(self._chance.random())
        machine.kill()
        for file in machine.stores.glob("*.duckdb*"):
            file.unlink()
        machine.start()

    def kill_trainer(self, feed):
        self.wait_for(lambda: self.trainer.is_ready())
        self._victim(feed)
        self.trainer.process.kill()
        self.trainer.process.wait()
        self.trainer = None

    def _victim(self, feed):
        """A worker that is in the group, caught at some moment of its work."""
        machines = self._chance.sample(self.members, len(self.members))
        victim = self.wait_for(lambda: next((m for m in machines if m.running.is_ready()), None))
        feed()
        time.sleep(self._chance.random() ** 2)
        return victim

    def _stop(self, machine):
        asked = time.monotonic()
        machine.running.stop()
        self.slowest_stop, machine.running = max(self.slowest_stop, time.monotonic() - asked), None

    def _is_down(self, running):
        if running and running.process.poll() is not None:
            self.unprovoked_exits[running.output.strip().rpartition("\n")[2]] += 1
            assert self.unprovoked_exits.total() < 50, self.unprovoked_exits
            return True
        return not running

    def _start_broker(self):
        self._broker = self._kafka.enter_context(running_broker(self._port, self._data))

    def _port_is_free(self):
        try:
            return free_ports(self._port)
        except RippleError:
            return False


FAULTS = (
    *("kill_9", "sigterm", "freeze", "join_or_leave"),
    *("restart_broker", "fill_disk", "delete_store", "kill_trainer"),
)
