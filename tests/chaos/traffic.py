"""A fault run sends: events, corrected feedback, duplicates, bad records and labels."""

import asyncio

from ripplekg.messages import Change, Event, Feedback, encoder
from tests.chaos.deployment import PARTITIONS

_EVENTS_A_RECORD = 25


class Traffic:
    def __init__(self, site, events, portions, chance):
        self._site, self._chance = site, chance
        ends = [len(events) * number // portions for number in range(portions + 1)]
        self._portions = (events[ends[n] : ends[n + 1]] for n in range(portions))
        self._corrections, self._time = [], events[0].time
        self.event_ids = {one.id for one in events}
        self.refuted = []  # for each alarm, the ids of the events whose labels raise it
        self.last_feedback, self.bad_places = {}, set()
        self.ends = []  # after each portion, the number of records that Kafka has accepted

    def feed(self):
        """Send the next portion, in which the feedback of the one before is corrected."""
        events, chance = next(self._portions), self._chance
        self._time = events[-1].time
        records = [(partition, self._feedback(one, 2)) for partition, one in self._corrections]
        self._corrections = []
        for start in range(0, len(events), _EVENTS_A_RECORD):
            partition, array = chance.randrange(PARTITIONS), events[start:][:_EVENTS_A_RECORD]
            records.append((partition, array))
            if chance.random() < 0.2:
                records.append((partition, [self._feedback(array[0], n) for n in (0, 1)]))
                self._corrections.append((partition, array[0]))
            if chance.random() < 0.05:
                records.append((chance.randrange(PARTITIONS), array[-3:]))
        records.append((chance.randrange(PARTITIONS), {"subject": "and nothing else"}))
        bad = asyncio.run(self._send(records))[-1]
        self.bad_places.add((bad.partition, bad.offset))
        self.ends.append(len(records) + (self.ends[-1] if self.ends else 0))

    def send_probes(self, count):
        """Events that have no cascade by the pack, and so are no evidence for or against."""
        ids = [f"probe {len(self.event_ids) + number}" for number in range(count)]
        self.event_ids.update(ids)
        fields = {"relation": "probes", "object": "the promise", "time": self._time}
        asyncio.run(self._send([(0, [Event(id=one, subject=one, **fields) for one in ids])]))
        return ids

    def refute(self, event_ids):
        """Complete labels with an update that no set has."""
        self.refuted.append(event_ids)
        self._label(
            [Feedback(one, [Change("add", one, "was missed by", "all")]) for one in event_ids]
        )

    def recant(self, event_ids):
        """Correct those labels, which takes the alarm back."""
        self._label([Feedback(one, []) for one in event_ids])

    def _label(self, labels):
        self.last_feedback.update((one.event_id, one) for one in labels)
        asyncio.run(self._send([(0, labels)]))

    def _feedback(self, event, revision):
        change = Change("add", event.subject, "was reviewed in", f"revision {revision}")
        feedback = self.last_feedback[event.id] = Feedback(event.id, [change], complete=False)
        return feedback

    async def _send(self, records):
        topic = self._site.cluster.topic("events")
        async with self._site.cluster.producer() as producer:
            acks = [
                await producer.send(topic, encoder.encode(value), partition=partition)
                for partition, value in records
            ]
            return await asyncio.gather(*acks)
