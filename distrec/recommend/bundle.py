"""A trained model on disk: safetensors, Parquet and JSON, so that loading it runs no code."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any, Self, cast

import numpy as np
import polars as pl
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file

from distrec.data.event_types import EventTypes
from distrec.data.prepared import Prepared
from distrec.data.purchase_shards import Customers
from distrec.data.ragged import Ints, Ragged
from distrec.data.vectors import ItemVectors
from distrec.data.vocabulary import Vocabulary
from distrec.features.content.catalog import Catalog
from distrec.features.content.content import Content
from distrec.models.base import Model, Tensors, VectorModel, prefixed, without_prefix
from distrec.models.item_encoder import ItemEncoder
from distrec.models.registry import MODELS
from distrec.models.user_model import UserModel, UserModels, is_users
from distrec.recommend.customers.model import CustomerRanker
from distrec.recommend.second_stage.model import SecondStage
from distrec.recommend.second_stage.statistics import ItemStatistics
from distrec.retrieval.ivf_lists import IvfLists
from distrec.retrieval.retriever import Approximation
from distrec.runtime.artifacts import Artifact, Manifest
from distrec.runtime.errors import InputError
from distrec.runtime.location import Location
from distrec.runtime.run_layout import EVALUATED, FINAL, PREPARED

KIND = "model"
_WEIGHTS, _ITEMS, _SECOND_STAGE = "weights.safetensors", "items.parquet", "second-stage.safetensors"
_INDEX, _OPTIMIZER = "index.safetensors", "optimizer.safetensors"
_CUSTOMERS, _ENCODER = "customers.safetensors", "item-encoder.safetensors"
_STAGES = {"second_stage": "", "cart_stage": "cart.", "new_item_stage": "new."}  # with their weights' prefixes


@dataclass(frozen=True)
class BundleManifest(Manifest):
    """With the user's classes that the caller has named, which go with it to the workers."""

    classes: UserModels = field(default=(), compare=False)

    @property
    def model_class(self) -> type[Model]:
        """A class is known by its own name, so that it may move from a notebook to a module."""
        name = self["model"]
        named = [each for each in self.classes if each.name.rpartition(":")[2] == name.rpartition(":")[2]]
        if is_users(name) and named:
            return min(named, key=lambda each: each.name != name)
        if is_users(name):
            raise InputError(
                f"{self.folder.parent} holds a model of the class {name!r}, and loading a run imports no code by "
                "itself. If you trust that class, name it with --model, or with model= in Python."
            )
        if name not in MODELS:
            raise InputError(f"{self.folder} holds a {name!r} model, which this version lacks. Upgrade distrec.")
        return MODELS[name]


def bundle_manifest(folder: Location, classes: UserModels = ()) -> BundleManifest:
    manifest = Manifest.find(folder, KIND)
    if manifest is None and (folder.parent / EVALUATED).exists() and folder.name == FINAL:
        raise InputError(f"{folder.parent} holds no final model. Train it again to its end, without final=False.")
    if manifest is None:
        raise InputError(f"{folder.parent} holds no trained model. Run `distrec train LOG --out RUN` first.")
    return BundleManifest(folder, manifest.content, classes)


def optimizer_state(manifest: Manifest) -> Tensors:
    """Only an evaluated model has it, for a warm start."""
    return _tensors(manifest, _OPTIMIZER)


def _tensors(manifest: Manifest, file: str) -> Tensors:
    """Memory-mapped, so that processes on one node share them."""
    with _naming_damage(manifest), manifest.on_disk([file]) as folder:
        return load_file(folder / file)


def _customers_of(bundle: Manifest) -> Customers | None:
    """A model that was copied without its prepared log still makes anonymous lists."""
    with suppress(InputError):
        prepared = Prepared.open(bundle.folder.parent / PREPARED)
        return prepared.customers() if prepared.manifest.fingerprint == bundle["prepared"] else None
    return None


@contextmanager
def _naming_damage(manifest: Manifest) -> Iterator[None]:
    try:
        yield
    except (SafetensorError, pl.exceptions.PolarsError) as error:
        raise InputError(f"The model in {manifest.folder} is damaged ({error}). Restore it, or train again.") from None


@dataclass(frozen=True)
class Bundle:
    name: str
    model: Model
    vocabulary: Vocabulary
    statistics: ItemStatistics | None = None  # for a second stage
    second_stage: SecondStage | None = None
    cart_stage: SecondStage | None = None  # takes its place where the cart's customer is known
    customer_ranker: CustomerRanker | None = None  # in the codes of the prepared log, which begin as the model's do
    customers: Customers | None = None  # their histories lie in the prepared log
    catalog: Catalog | None = None
    newer_table: pl.DataFrame | None = None  # takes the place of the catalog's
    content: Content | None = None  # of the model's items, where it has learned from the catalog
    item_encoder: ItemEncoder | None = None
    new_item_stage: SecondStage | None = None
    new_items: int = 0  # the last ones have no events, and are listed only on request
    event_types: EventTypes | None = None
    clock: str | None = None  # of the histories that it learned from, as `Prepared` has it
    ivf: IvfLists | None = None
    approximation: Approximation | None = None  # of the search for single queries, in a large catalog
    optimizer_state: Tensors | None = None  # is saved, but not loaded

    @classmethod
    def load(cls, manifest: BundleManifest) -> Self:
        name, model_class = manifest["model"], manifest.model_class
        files = (
            _WEIGHTS,
            *manifest.names(_SECOND_STAGE),
            *manifest.names(_INDEX),
            *manifest.names(_CUSTOMERS),
            *manifest.names(_ENCODER),
        )
        tensors = {file: _tensors(manifest, file) for file in files}
        with _naming_damage(manifest):
            vocabulary = Vocabulary.read(manifest.file(_ITEMS))
        try:
            settings = model_class.Settings(**manifest["model_settings"])
        except TypeError as error:
            raise InputError(f"{name} has changed since the run was trained: {error}. Train it again.") from None
        model = model_class.from_weights(settings, tensors[_WEIGHTS])
        if isinstance(model, UserModel) and "sample_output" in manifest.content:
            model.require_same_output(manifest["sample_output"])
        second, of_customers = tensors.get(_SECOND_STAGE, {}), tensors.get(_CUSTOMERS)
        features, catalog = manifest["features"], Catalog.beside(manifest)
        stages: dict[str, Any] = {
            stage: SecondStage.from_weights(without_prefix(prefix, second), features[stage])
            for stage, prefix in _STAGES.items()
            if stage in features
        }
        encoder = ItemEncoder.from_weights(cast(Any, model_class), tensors[_ENCODER]) if _ENCODER in tensors else None
        return cls(
            name,
            model,
            vocabulary,
            ItemStatistics.from_weights(second) if second else None,
            customer_ranker=CustomerRanker.from_weights(of_customers, features["customer_ranker"])
            if of_customers
            else None,
            customers=_customers_of(manifest),
            catalog=catalog,
            content=catalog.content() if catalog and encoder else None,
            item_encoder=encoder,
            new_items=manifest["new_items"],
            event_types=EventTypes(**types) if (types := manifest["event_types"]) else None,
            clock=manifest["clock"],
            ivf=IvfLists.from_weights(tensors[_INDEX]) if _INDEX in tensors else None,
            approximation=Approximation(**search) if (search := manifest["approximation"]) else None,
            **stages,
        )

    @cached_property
    def history_codes(self) -> Ints:
        """For each code in the customers' histories, the bundle's own."""
        assert self.customers
        known = self.customers.vocabulary
        return np.arange(len(known)) if self.customer_ranker else self.vocabulary.codes_of(known)

    @property
    def listable(self) -> Vocabulary:
        """The model's items, and then any later ones that only an evaluated model's customer ranker knows."""
        ranker = self.customer_ranker
        knows_more = ranker and len(ranker.shop.sales["totals"]) > len(self.vocabulary)
        return self.customers.vocabulary if knows_more and self.customers else self.vocabulary

    @property
    def trained_items(self) -> int:
        return len(self.vocabulary) - self.new_items

    @cached_property
    def table(self) -> pl.DataFrame | None:
        """The catalog's row for each listable item, with nulls where it has none."""
        rows = self.newer_table if self.newer_table is not None or self.catalog is None else self.catalog.table()
        ids = self.listable.ids.cast(pl.String).to_frame()
        return None if rows is None else ids.join(rows, on=ids.columns, how="left", maintain_order="left")

    def open_all(self) -> Self:
        """Whatever it would read later, so that it outlasts its files."""
        if self.customers:
            self.customers.open_all()
        _ = self.catalog and self.catalog.file
        return self

    def within_own_items(self) -> Self:
        """An evaluated model's customer ranker also knows later items, to which its vocabulary gives no ids."""
        ranker, items = self.customer_ranker, len(self.vocabulary)
        if not ranker or len(totals := ranker.shop.sales["totals"]) <= items:
            return self
        sales = ranker.shop.sales | {"totals": totals * (np.arange(len(totals)) < items)[:, None]}
        return replace(self, customer_ranker=replace(ranker, shop=replace(ranker.shop, sales=sales)))

    def indexed(self) -> Self:
        """With its item vectors sorted into IVF lists, if it has any."""
        if not isinstance(self.model, VectorModel):
            return self
        return replace(self, ivf=IvfLists.of(self.model.item_vectors().cpu().numpy()))

    @property
    def vector_bytes(self) -> int:
        """Of the item vectors, which a GPU must hold in order to search them."""
        if not isinstance(self.model, VectorModel):
            return 0
        return len(self.vocabulary) * self.model.queries(Ragged.from_lists([[0]])).vectors[0, 0].nbytes

    def vectors(self) -> ItemVectors:
        if not isinstance(self.model, VectorModel):
            raise InputError(f"{self.name} has no item vectors. Train a model that has, such as atem or mdn.")
        return ItemVectors(self.vocabulary.ids, self.model.embeddings().numpy())

    def save(self, artifact: Artifact, details: dict[str, Any]) -> None:
        with artifact.writing() as draft:
            parts = {
                _WEIGHTS: self.model,
                _SECOND_STAGE: self.statistics,
                _INDEX: self.ivf,
                _CUSTOMERS: self.customer_ranker,
                _ENCODER: self.item_encoder,
            }
            files = {file: part.weights() for file, part in parts.items() if part is not None}
            features = {"customer_ranker": self.customer_ranker.features} if self.customer_ranker else {}
            for name, prefix in _STAGES.items():
                if stage := getattr(self, name):
                    files[_SECOND_STAGE] |= prefixed(prefix, stage.weights())
                    features[name] = stage.features
            for file, tensors in (files | ({_OPTIMIZER: self.optimizer_state} if self.optimizer_state else {})).items():
                with draft.file(file).written_on_disk() as path:
                    save_file(tensors, path)
            self.vocabulary.write(draft.file(_ITEMS))
            if isinstance(self.model, UserModel):
                draft.details["sample_output"] = self.model.sample_output()
            draft.details.update(
                model=self.name,
                model_settings=asdict(self.model.settings),
                items=len(self.vocabulary),
                new_items=self.new_items,
                features=features,
                approximation=self.approximation and asdict(self.approximation),
                catalog=self.catalog and self.catalog.manifest.fingerprint,
                vocabulary=self.vocabulary.fingerprint(),
                **details,
            )
