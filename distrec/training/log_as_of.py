"""The train slice as it stood at an earlier cutoff, as shards of its own."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from distrec.data.prepared import Prepared
from distrec.data.ragged import Ints, Ragged
from distrec.data.schema import BASKETS, TIME, TRAIN
from distrec.data.shards import Sequences, Shard, Windows, write_shard
from distrec.runtime.artifacts import Draft
from distrec.training.stages import Stages


class LogAsOf(NamedTuple):
    shards: list[Shard]
    counts: Ints  # of each of the log's codes
    instances: int


def log_as_of(prepared: Prepared, cut: int, stages: Stages, stage: str) -> LogAsOf:
    """The train slice up to the cut. With no clock, only customers' own baskets can be placed before or after it."""
    assert prepared.timeline
    group, has_clock = stages.group, prepared.timeline.has_clock
    windows = Windows(**prepared.manifest["windows"]) if prepared.manifest["windows"] else None
    pieces = prepared.shards(TRAIN) if has_clock else prepared.histories(cut).split(group.size)

    def write(draft: Draft) -> dict[str, dict[str, int]]:
        def write_piece(number: int) -> dict[str, int]:
            if isinstance(piece := pieces[number], Shard):
                rows = piece.read().items.with_columns({TIME: piece.times().values})
                times = rows.columns[TIME]
                rows = rows.keep((times[rows.offsets[1:] - 1][rows.rows] if windows is None else times) <= cut)
            else:
                parts = [each.baskets if prepared.unit == BASKETS else each.items for each in piece]
                rows = Ragged.stack([Ragged(each.values, each.offsets) for each in parts])
            rows, name = rows.take(np.flatnonzero(rows.lengths > 1)), f"{number:05}.arrow"
            others = {key: each for key, each in rows.columns.items() if key != TIME}
            sequences = Sequences.whole(replace(rows, columns=others), windows)
            return {name: write_shard(draft.file(name), sequences, None, rows.columns.get(TIME)).events}

        written = group.map(write_piece, range(len(pieces)))
        return {"events": {name: events for each in written for name, events in each.items() if events}}

    manifest, items = stages.files(stage, write), prepared.manifest["items"]["all"]
    shards = [Shard(manifest.file(name), events, windows, has_clock) for name, events in manifest["events"].items()]

    def count(shard: Shard) -> Ints:
        rows = shard.read()
        return np.append(np.bincount(rows.items.values, minlength=items), len(rows.instances().values))

    totals = group.reduce(count, shards, np.add, np.zeros(items + 1, dtype=np.int64))
    return LogAsOf(shards, totals[:-1], int(totals[-1]))
