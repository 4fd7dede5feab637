"""Actors read the item vectors in place, in memory that all of a node's processes share."""

import os
import sys

import numpy as np
import polars as pl
import pytest

from distrec.data.vocabulary import Vocabulary
from distrec.models.atem.model import Atem
from distrec.recommend.bundle import Bundle, bundle_manifest
from distrec.recommend.eligible import Eligible
from distrec.recommend.rules.rules import ItemRules
from distrec.runtime.artifacts import Artifact
from distrec.runtime.cluster import Cluster, ClusterSettings
from distrec.runtime.errors import ClusterError
from distrec.runtime.location import Location
from distrec.serving.batch.scorer import Scorer, ScoringJob
from distrec.serving.batch.settings import ScoreSettings

ITEMS = 60_000


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_an_actor_copies_no_vectors_from_a_disk_or_from_the_driver(ray_address, tmp_path):
    counts, folder = np.ones(ITEMS, dtype=np.int64), Location.parse(tmp_path / "final")
    model = Atem.untrained(Atem.Settings(dim=4), counts, seed=0)
    Bundle("atem", model, Vocabulary(pl.Series(np.arange(ITEMS)), counts)).indexed().save(
        Artifact(folder, "model", ""), {}
    )
    every = Eligible(np.arange(ITEMS))
    sources = bundle_manifest(folder), Bundle.load(bundle_manifest(folder))
    jobs = [ScoringJob(source, ItemRules(every), ScoreSettings(), "query", [], None) for source in sources]

    def start(jobs, gpus):
        def holders(part):
            """The file behind each table, and how many kilobytes of that mapping this process has copied."""
            ranker = Scorer(jobs[part], gpus)._ranker.pipeline.indexes.vectors()
            tables = [ranker.retriever.index.vectors, *(table.numpy() for table in ranker.model.tables.values())]
            with open("/proc/self/smaps") as file:  # noqa: PTH123
                lines = [line.split() for line in file]
            heads = [line for line in lines if "-" in line[0]]
            copied = [int(line[1]) for line in lines if line[0] == "Anonymous:"]
            ends = [int(head[0].split("-")[1], 16) for head in heads]
            places = [next(n for n, end in enumerate(ends) if table.ctypes.data < end) for table in tables]
            return part, [(" ".join(heads[place][5:]), copied[place]) for place in places]

        return holders

    with Cluster(ClusterSettings(address=ray_address, workers=1), tmp_path / "ray.log") as cluster:
        workers = cluster.workers()
        from distrec.serving.batch.on_ray import map_parts

        from_disk, from_driver = (found for _, found in sorted(map_parts(start, jobs, 2, workers, print)))
    assert from_disk == [(f"{folder}/{name}.safetensors", 0) for name in ("index", "weights", "weights")]
    assert [("plasma" in file, copied) for file, copied in from_driver] == [(True, 0)] * 3


def test_an_actor_that_keeps_crashing_fails_the_job(ray_address, tmp_path):
    def start(_, gpus):
        return lambda part: os._exit(1)

    with (
        pytest.raises(ClusterError, match="A Ray worker failed"),
        Cluster(ClusterSettings(ray_address), tmp_path / "ray.log") as cluster,
    ):
        workers = cluster.workers()
        from distrec.serving.batch.on_ray import map_parts

        list(map_parts(start, None, 1, workers, print))
