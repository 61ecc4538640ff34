"""How long sets stay certified after refuting labels, under a stream that never pauses.

python -m benchmarks.withdrawal 200 5000 20000
"""

import json
import sys
import tempfile
import time
from pathlib import Path

from ripplekg.messages import encoder
from ripplekg.storage.registry import Registry
from ripplekg.streams.kafka.broker import local_broker
from ripplekg.times import SECOND, now
from tests.streams.harness import Site, until
from tests.trainer.loop import refuting
from tests.trainer.steady import live_event, load_history, steady_stream

LEAD_SECONDS = 15


def seconds_to_withdrawal(broker, rate, with_pack):
    """From the sending of 100 labels with recall 0 to the withdrawal's place on the log."""
    with (
        tempfile.TemporaryDirectory() as folder,
        Site(broker, Path(folder), scorer="patterns", forecast=False) as site,
    ):
        load_history(site)
        given = {"rules": site.folder / "pack.toml"} if with_pack else {}
        server = site.worker(command="serve", **given).ready()
        server.says("Update sets are certified")
        version = Registry(site.home).chosen()
        with steady_stream(site, rate, per_record=max(rate // 200, 1)):
            time.sleep(LEAD_SECONDS)
            answered = int(server.metric("update_sets_total"))
            labels = refuting(map(live_event, range(answered - 100, answered)))
            sent_at = now()
            site.send(encoder.encode(labels), topic="feedback")
            until(lambda: server.metric("certified") == 0)
            time.sleep(LEAD_SECONDS / 3)
        records = [json.loads(one.value) for one in site.records("log") if b"doubts" in one.value]
        records = [one for one in records if one["activation"]["model"] == version]
        # The end of the last stretch in which that model's sets were certified.
        last = max(at for at, one in enumerate(records) if not one["activation"]["doubts"])
        seconds = (records[last + 1]["received"] - sent_at) / SECOND
        site.kill_all()
        site.workers.clear()
        return answered / LEAD_SECONDS, seconds


if __name__ == "__main__":
    with local_broker() as address:
        for asked in map(int, sys.argv[1:]):
            for pack in (False, True):
                taken, delay = seconds_to_withdrawal(address, asked, pack)
                print(f"{taken:,.0f} events a second, pack {pack}: withdrawn after {delay:.1f} s")
