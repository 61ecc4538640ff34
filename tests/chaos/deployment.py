"""Three brokers, workers and a trainer, and the things that can happen to them."""

import math
import resource
import shutil
import signal
import subprocess
import time
from collections import Counter
from contextlib import contextmanager, suppress

from aiokafka.errors import KafkaError

from ripplekg.storage.registry import Registry
from ripplekg.times import SECOND, parse_duration
from tests.streams.brokers import NODES, Brokers
from tests.streams.harness import Site, source_of, until

WORKERS, PARTITIONS = 3, 6
# What a live trainer may take to withdraw the promise, and as much again for a busy machine.
_REACTION_SECONDS = 5 + 5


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
    """Each method named in FAULTS is one. It feeds one portion of the traffic.

    A fault does not wait for what it has started again, so recoveries overlap.
    """

    def __init__(self, folder, chance, stack, **settings):
        self._chance, self._brokers = chance, stack.enter_context(Brokers(folder))
        self._brokers.start(*NODES)
        self._brokers.wait()
        self.site = site = Site(self._brokers.address, folder, partitions=PARTITIONS, **settings)
        self.versions = []  # of the models that an operator switches between
        lease = parse_duration(site.settings.trainer_timeout) / SECOND
        self.allowed_delay = lease + _REACTION_SECONDS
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
        return until(lambda: self.supervise() or condition(), 600, source_of(condition))

    def switch_model(self):
        registry = Registry(self.site.home)
        version = self._chance.choice([one for one in self.versions if one != registry.chosen()])
        registry.choose(version)

    def kill_9(self, traffic):
        machine = self._victim(traffic)
        machine.kill()
        machine.start()

    def sigterm(self, traffic):
        machine = self._victim(traffic)
        self._stop(machine)
        machine.start()

    def freeze(self, traffic):
        process = self._victim(traffic).running.process
        process.send_signal(signal.SIGSTOP)
        time.sleep(parse_duration(self.site.settings.session_timeout) / SECOND + 1)
        process.send_signal(signal.SIGCONT)

    def join_or_leave(self, traffic):
        machine = self._victim(traffic)
        if len(self.members) > WORKERS:
            self._stop(machine)
            self.members.remove(machine)
        else:
            self.members = list(self.machines)

    def kill_leader(self, traffic):
        """Of the log, or else of a partition of the input or of the sets."""
        self._restart_leader(
            traffic, self._chance.choice(["log", "log", "events", "updates"]), True
        )

    def stop_leader(self, traffic):
        self._restart_leader(traffic, "log", kill=False)

    def fill_disk(self, traffic):
        machine = self._victim()
        with machine.full_disk():
            traffic.feed()
            assert "cannot write to the store" in machine.running.error()
        machine.start()

    def delete_store(self, traffic):
        """From under a running worker, which is then killed. Some have a snapshot to start from."""
        machine = self._victim(traffic)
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

    def kill_trainer(self, traffic):
        self._victim(traffic)
        self._kill_trainer()

    def kill_trainer_in_alarm(self, traffic):
        """Labels with recall 0 come, and the trainer dies before or after it has acted on them."""
        traffic.feed()
        self.wait_for(lambda: self.trainer.is_ready() and self.site.input_lag() == 0)
        self._serve_a_certified_model()
        event_ids = traffic.send_probes(100)
        self.wait_for(lambda: self.site.input_lag() == 0)
        traffic.refute(event_ids)
        # Labels count against the model that answered, so a new one may leave no alarm to wait for.
        patience = time.monotonic() + _REACTION_SECONDS * (len(traffic.refuted) % 2)
        self.wait_for(lambda: self._shows("certified") == 0 or time.monotonic() > patience)
        self._kill_trainer()
        self.wait_for(lambda: self.site.input_lag() == 0)
        deadline = time.monotonic() + self.allowed_delay

        def has_outlasted():
            traffic.send_probes(1)
            time.sleep(0.5)
            is_back = self.trainer.is_ready() and self.trainer.metric("trainer_leads")
            return is_back and time.monotonic() > deadline

        self.wait_for(has_outlasted)
        traffic.send_probes(10)
        self.wait_for(lambda: self.site.input_lag() == 0)
        traffic.recant(event_ids)

    def _serve_a_certified_model(self):
        """The trainer may replace the operator's choice, with a model that is not certified."""
        registry, chosen_at = Registry(self.site.home), -math.inf

        def is_certified():
            nonlocal chosen_at
            if time.monotonic() - chosen_at > 30:
                self.switch_model()
                chosen_at = time.monotonic()
            return self._shows("model_info", version=registry.chosen()) and self._shows("certified")

        self.wait_for(is_certified)

    def _kill_trainer(self):
        self.trainer.process.kill()
        self.trainer.process.wait()
        self.trainer = None

    def _shows(self, metric, **labels):
        """Its value at some worker, or None if none answers."""
        with suppress(OSError, AssertionError):
            return self._victim().running.metric(metric, **labels)
        return None

    def _restart_leader(self, traffic, topic, kill):
        self._brokers.wait()
        leaders = self.wait_for(self._leaders_once_in_sync)
        self._victim(traffic)
        node = self._chance.choice(leaders[self.site.cluster.topic(topic)])
        self._brokers.stop(node, kill)
        self._brokers.start(node)

    def _leaders_once_in_sync(self):
        """So that no more than one copy of a record is missing at a time."""
        time.sleep(0.2)
        with suppress(KafkaError):
            topics = self.site.admin(lambda admin: admin.describe_topics())
            if all(len(one["isr"]) == len(NODES) for t in topics for one in t["partitions"]):
                return {t["topic"]: [one["leader"] for one in t["partitions"]] for t in topics}
        return None

    def _victim(self, traffic=None):
        """A worker that is in the group. With traffic, it is caught at some moment of its work."""
        machines = self._chance.sample(self.members, len(self.members))
        victim = self.wait_for(lambda: next((m for m in machines if m.running.is_ready()), None))
        if traffic:
            traffic.feed()
            time.sleep(self._chance.random() ** 2 / 2)
        return victim

    def _stop(self, machine):
        asked = time.monotonic()
        machine.running.stop()
        self.slowest_stop, machine.running = max(self.slowest_stop, time.monotonic() - asked), None

    def _is_down(self, running):
        if running and running.process.poll() is not None:
            last = running.output.strip().rpartition("\n")[2]
            self.unprovoked_exits[last.partition(" ERROR ")[2] or last] += 1
            assert self.unprovoked_exits.total() < 50, self.unprovoked_exits
            return True
        return not running


# With how often each comes in a hundred faults of a long run. The slow ones come seldom.
FAULTS = {
    **{"kill_9": 20, "sigterm": 20, "freeze": 12, "join_or_leave": 14},
    **{"fill_disk": 6, "delete_store": 8, "kill_leader": 9, "stop_leader": 2},
    **{"kill_trainer": 7, "kill_trainer_in_alarm": 2},
}
