"""How far two items are copies of each other, from 0 to 1, by their vectors and by the catalog's categories."""

from typing import NamedTuple

import numpy as np

from distrec.data.ragged import Floats, Ints
from distrec.models.row_math import dot
from distrec.runtime.jit import Array, inlined

_SAMPLED_ITEMS = 1000  # bestsellers, whose vectors are the surest
_ALIKE, _COPIES = 0.99, 0.999  # quantiles of their cosines, between which likeness rises from 0 to 1
_FEWEST_PAIRS = 20


class Likeness(NamedTuple):
    """It is the larger of what the vectors say, and the weight of the best column in which the two share a value."""

    vectors: Floats  # [items, width]
    least: float  # cosine that counts
    slope: float
    categories: Ints  # [items, columns], with -1 for none
    weights: Floats  # [columns]

    @classmethod
    def of(cls, vectors: Floats, counts: Ints, categories: Ints | None) -> "Likeness":
        """A column weighs as much as its values gather items that are bought alike: a type more than a department."""
        categories = np.zeros((len(vectors), 0), np.int64) if categories is None else categories
        sample = np.argpartition(-counts, min(_SAMPLED_ITEMS, len(counts)) - 1)[:_SAMPLED_ITEMS]
        sample = sample[counts[sample] > 0]  # or an item that joins would change the others' lists
        units = vectors[sample] / np.linalg.norm(vectors[sample], axis=1, keepdims=True).clip(min=1e-12)
        pairs = np.triu_indices(len(sample), 1)
        cosines = np.append((units @ units.T)[pairs], 0)
        least, most = np.quantile(cosines, [_ALIKE, _COPIES])
        cohesion = np.zeros(categories.shape[1], np.float32)
        for column, values in enumerate(categories[sample].T):
            if (is_shared := (values[pairs[0]] == values[pairs[1]]) & (values[pairs[0]] >= 0)).sum() >= _FEWEST_PAIRS:
                cohesion[column] = max(cosines[:-1][is_shared].mean() - cosines.mean(), 0)
        weights = (cohesion / cohesion.max(initial=1e-6)) ** 4
        return cls(vectors, float(least), 1 / max(float(most - least), 1e-3), categories, weights)


@inlined
def by_categories(likeness: Array, item: int, other: int) -> float:
    categories, weights, best = likeness[3], likeness[4], 0.0
    for column in range(len(weights)):
        if categories[item, column] == categories[other, column] >= 0:
            best = max(best, weights[column])
    return best


@inlined
def by_vectors(likeness: Array, item: int, other: int) -> float:
    one, two = likeness[0][item], likeness[0][other]
    cosine = dot(one, two) / np.sqrt(dot(one, one) * dot(two, two) + 1e-24)
    return min(max((cosine - likeness[1]) * likeness[2], 0.0), 1.0)
