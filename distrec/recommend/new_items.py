"""Adding items that have no events to a trained bundle, by their supplied vectors or by their features."""

from dataclasses import replace

import numpy as np
import polars as pl
import torch

from distrec.data.vectors import ItemVectors
from distrec.data.vocabulary import UNKNOWN
from distrec.features.content.content import Content
from distrec.models.base import Model, VectorModel
from distrec.recommend.bundle import Bundle
from distrec.runtime.errors import InputError

_LEAST_COSINE = 0.5  # between two versions of an item's vector, if they come from one embedding
_REMAKE = "Make them as the model's own were made, or train again with them."


def with_vectors(bundle: Bundle, vectors: ItemVectors) -> Bundle:
    """A known item keeps the vector that it was trained with."""
    if not bundle.model.needs_vectors:
        raise InputError(f"{bundle.name} cannot use supplied vectors. Leave them out, or train with --model mdn.")
    if bundle.item_encoder:
        raise InputError("This model takes new items from their features. Give a newer catalog with --items.")
    if vectors.dim != (dim := bundle.model.settings.dim):
        raise InputError(f"The supplied vectors have {vectors.dim} numbers, but the model's have {dim}. {_REMAKE}")
    new = vectors.take((bundle.vocabulary.encode(vectors.ids) == UNKNOWN).nonzero()[0])
    if new.ids.is_empty():
        return bundle
    if not share_a_space(bundle, vectors):
        raise InputError(
            "The supplied vectors of known items differ from the model's, so the new items' would mean nothing "
            f"to it. {_REMAKE}"
        )
    new = new.with_ids_as(bundle.vocabulary.ids.dtype)
    model = bundle.model.from_weights(bundle.model.settings, bundle.model.weights())
    assert isinstance(model, VectorModel)
    model.add_items(torch.from_numpy(new.matrix))
    return _grown(bundle, model, new.ids)


def share_a_space(bundle: Bundle, vectors: ItemVectors) -> bool:
    """As far as the items that both have can tell."""
    codes = bundle.vocabulary.encode(vectors.ids)
    known = (codes != UNKNOWN).nonzero()[0]
    cosines = np.einsum("id,id->i", vectors.matrix[known], bundle.vectors().matrix[codes[known]])
    return not len(known) or bool(np.median(cosines) >= _LEAST_COSINE)


def with_content(bundle: Bundle, content: Content, ids: pl.Series) -> Bundle:
    """`content` has the model's items, and then those of `ids`."""
    bundle = replace(bundle, store=replace(bundle.store, content=content))
    assert bundle.item_encoder
    if ids.is_empty():
        return bundle
    weights = content.with_new_rows(bundle.item_encoder, bundle.model.weights(), bundle.trained_items)
    model = bundle.model.from_weights(bundle.model.settings, weights)
    grown = _grown(bundle, model, ids.cast(bundle.vocabulary.ids.dtype))
    return replace(grown, new_items=bundle.new_items + len(ids))


def _grown(bundle: Bundle, model: Model, ids: pl.Series) -> Bundle:
    assert isinstance(model, VectorModel)
    vocabulary = bundle.vocabulary.with_items(ids)
    ivf = bundle.ivf and bundle.ivf.with_items(model.item_vectors()[len(bundle.vocabulary) :].numpy())
    return replace(bundle, model=model, vocabulary=vocabulary, store=bundle.store.grown_to(len(vocabulary)), ivf=ivf)
