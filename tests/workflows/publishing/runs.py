"""Small runs to publish."""

import json

import numpy as np
import polars as pl

import distrec
from distrec.recommend.bundle import bundle_manifest
from distrec.runtime.artifacts import Artifact
from distrec.runtime.location import Location


def trained(folder, log, lists=None, model="item-knn", kind="anonymous", k=3, **settings):
    """With so many `lists`, made here since `score` would start Ray."""
    recommender = distrec.fit(log, out=folder, model=model, settings={"data.test_share": 0.1} | settings)
    if lists:
        run = Location.parse(folder)
        identity = bundle_manifest(run / "final").fingerprint
        with Artifact(run / "lists", "lists", f"{identity}-{lists}").writing() as draft:
            with draft.file("part-0.parquet").create() as sink:
                recommender.recommend([[item] for item in log["item"].head(lists)], k).write_parquet(sink)
            draft.details.update(list=kind, model=identity, counts={"queries": lists}, settings={"per": "item"})
            draft.details.update(lasting_rules=[], eligible_items=None)
    return folder


def shuffled(log, share=1.0):
    """With this share of the rows' items dealt out again."""
    rng, order = np.random.default_rng(0), np.arange(len(log))
    chosen = np.flatnonzero(rng.random(len(log)) < share)
    order[chosen] = rng.permutation(chosen)
    return log.with_columns(pl.col("item").gather(order))


def files_in(folder):
    folder = Location.parse(folder)
    files = [folder.at(info.path) for info in folder.children(recursive=True) if info.is_file]
    return {file.path.removeprefix(f"{folder.path}/"): file.open().read() for file in files}


def pointer(store):
    return json.loads((Location.parse(store) / "live.json").read_text())
