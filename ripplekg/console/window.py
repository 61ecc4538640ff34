"""The latest update sets that a reviewer could have something to say about."""

from ripplekg.messages import UpdateSet
from ripplekg.storage.long_values import whole
from ripplekg.storage.questions.reading import Database
from ripplekg.storage.questions.sets import decode_set, has_updates
from ripplekg.storage.set_blocks import sets_in

WINDOW_BYTES = 30_000_000

# Rows are appended, so their number marks how far the table has been read. When old ones are
# deleted the rest may get other numbers, which shows in the sum of those that had been read.
_PROGRESS = """
SELECT coalesce(max(rowid) + 1, 0), coalesce(sum(last_seq), 0),
    coalesce(sum(last_seq) FILTER (rowid < ?), 0)
FROM update_sets
"""
_BLOCKS = "FROM update_sets WHERE rowid >= ? AND rowid < ? AND last_seq > ?"
_BLOCKS_AT_ONCE = 500


class Window:
    """Holds the same sets whether it has followed the store all along or has just started."""

    def __init__(self, most_bytes: int = WINDOW_BYTES) -> None:
        self.sets: list[UpdateSet] = []  # in the order of the log
        self.progress = 0, 0  # the rows that have been read, and the sum of their last seqs
        self.starts_after = 0  # the seq of the latest set that had to go
        self._sizes: dict[int, int] = {}
        self._most_bytes = most_bytes

    def follow(self, db: Database) -> None:
        """Call it inside a transaction."""
        done, done_sum = self.progress
        [(rows, whole_sum, earlier_sum)] = db.execute(_PROGRESS, [done]).fetchall()
        if (rows, whole_sum) == self.progress:
            return
        done, sizes = (done, dict(self._sizes)) if earlier_sum == done_sum else (0, {})
        sets, starts_after = {one.seq: one for one in self.sets}, self.starts_after
        # From the end, so that the window is soon full and older blocks need not be opened.
        for end in range(rows, done, -_BLOCKS_AT_ONCE):
            span = [max(done, end - _BLOCKS_AT_ONCE), end, starts_after]
            bodies = {
                seq: body
                for seq, body in sets_in(whole(db, db.execute(_BLOCKS, span).fetchall(), -1))
                if seq > starts_after and (has_updates(body) or b'"audit":true' in body)
            }
            if bodies:
                sizes.update((seq, len(body)) for seq, body in bodies.items())
                starts_after = max(starts_after, self._latest_without_room(sizes))
                sizes = {seq: size for seq, size in sizes.items() if seq > starts_after}
                sets = {seq: sets.get(seq) or _without_forecast(bodies[seq]) for seq in sizes}
        self.sets = [sets[seq] for seq in sorted(sizes)]
        self.progress, self.starts_after, self._sizes = (rows, whole_sum), starts_after, sizes

    def _latest_without_room(self, sizes: dict[int, int]) -> int:
        room = self._most_bytes
        for seq in sorted(sizes, reverse=True):
            if (room := room - sizes[seq]) < 0:
                return seq
        return 0


def _without_forecast(body: bytes) -> UpdateSet:
    one = decode_set(body)
    one.forecast = None
    return one
