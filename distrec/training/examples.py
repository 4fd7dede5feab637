"""A ranker's examples: each query's candidates with their features and labels, as Arrow shards."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from distrec.data.query import Kind, QueryBatch
from distrec.data.ragged import MISSING, Floats, Ragged
from distrec.evaluation.metrics import held
from distrec.features.registry import inputs
from distrec.features.view import Pairs
from distrec.models.ranker import RankerSpec
from distrec.recommend.configurations import Configuration
from distrec.recommend.pipeline import Pipeline, spared_by
from distrec.runtime.location import Location

# An example is a `Ragged` row of labels, with these columns. SHIFT is what sampling has added to the log odds.
# In a shard, INPUTS are a column for each feature.
INPUTS, PRIOR, SHIFT, WEIGHT = "inputs", "prior", "shift", "weight"
_LABEL = "label"
_ALL_KEPT, _KEPT_SHARE = 20, 0.25  # of the wrong candidates: the best by the prior, and a share of the rest


class Labelled(NamedTuple):
    """Some queries with their truths, and a pipeline that has seen none of those."""

    pipeline: Pipeline
    batch: QueryBatch
    truths: Ragged
    kind: Kind | None = None


def examples_of(
    cases: Labelled, configuration: Configuration, spec: RankerSpec, size_power: float, seed: Sequence[int]
) -> Ragged:
    """Through the very sources and features that make the lists."""
    rows = np.flatnonzero((cases.batch.context.lengths > 0) | configuration.reads_history)
    if not len(rows):
        return Ragged.empty(0)
    pairs, truths = cases.pipeline.candidates(configuration, cases.batch.take(rows))[0], cases.truths.take(rows)
    is_usable, is_right = (pairs.candidates != MISSING) & ~spared_by(spec, pairs), held(pairs.candidates, truths)
    if configuration.reads_history:  # that an unsold item is in the catalog at all would tell of later sales
        is_usable &= (pairs.view.statistics.sales["totals"][pairs.items, 0] + pairs.view.counts[pairs.items]) > 0
    is_kept = is_right | (np.random.default_rng(seed).random(is_right.shape) < _chance_of_keeping(pairs))
    if spec.link == "softmax":  # which learns nothing where no candidate is right
        is_kept &= (is_right & is_usable).any(1, keepdims=True)
    pairs = pairs.keep(is_kept & is_usable)
    assert pairs.prior is not None
    labels, real = held(pairs.candidates, truths), pairs.candidates != MISSING
    values, names = inputs(pairs, spec.features)
    values = values[real].astype(np.float16)
    columns = {name: values[:, np.equal(names, name)] for name in spec.features} | {
        PRIOR: pairs.prior[real],
        SHIFT: -np.log(_chance_of_keeping(pairs)[real]),
        WEIGHT: _weights(pairs, labels, truths, size_power)[real]
        if spec.link == "sigmoid"
        else np.ones(real.sum(), "f"),
    }
    return Ragged.from_lengths(labels[real], real.sum(1)[real.any(1)]).with_columns(columns)


def _chance_of_keeping(pairs: Pairs) -> Floats:
    return np.where(pairs.ranks < _ALL_KEPT, 1, _KEPT_SHARE).astype(np.float32)


def _weights(pairs: Pairs, labels: np.ndarray, truths: Ragged, size_power: float) -> Floats:
    """Recall counts an item of a small basket for more.

    Wrong candidates weigh what the customer's purchases do on average, so that the odds stay true.
    """
    own, sizes = pairs.view.users.pairs, truths.lengths
    of_all = (np.square(sizes).sum() / sizes.sum()) ** -size_power
    usual = (own.by_customer(own.basket_sizes**-size_power) + 3 * of_all) / (own.bought.items.lengths + 3)
    return np.where(labels, sizes[:, None] ** -size_power, usual[pairs.view.customers, None]).astype(np.float32)


def write_examples(file: Location, parts: Iterable[Ragged]) -> None:
    """A row for each query, with a list of its candidates' values in each column."""
    if not (batches := [_as_arrow(part) for part in parts if len(part)]):
        return
    with file.create() as sink, pa.ipc.new_file(sink, batches[0].schema) as writer:
        for batch in batches:
            writer.write_batch(batch)


def read_examples(file: Location, features: Sequence[str]) -> list[Ragged]:
    """With only those features as INPUTS."""
    with file.open() as source:
        reader = pa.ipc.open_file(source)
        return [_from_arrow(reader.get_batch(number), features) for number in range(reader.num_record_batches)]


def _as_arrow(examples: Ragged) -> pa.RecordBatch:
    columns = {
        name: pa.FixedSizeListArray.from_arrays(each.ravel(), each.shape[1]) if each.ndim > 1 else each
        for name, each in {**examples.columns, _LABEL: examples.values.astype(np.int8)}.items()
    }
    return pa.record_batch(
        {name: pa.LargeListArray.from_arrays(examples.offsets, each) for name, each in columns.items()}
    )


def _from_arrow(batch: pa.RecordBatch, features: Sequence[str]) -> Ragged:
    labels, columns = batch[_LABEL], {name: batch[name].values.to_numpy() for name in (PRIOR, SHIFT, WEIGHT)}
    columns[INPUTS] = np.hstack(
        [batch[name].values.values.to_numpy().reshape(len(labels.values), -1) for name in features]
    )
    return Ragged(labels.values.to_numpy(), labels.offsets.to_numpy(), columns)
