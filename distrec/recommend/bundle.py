"""A trained model on disk: safetensors, Parquet and JSON, so that loading it runs no code."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any, Self, cast

import polars as pl
from safetensors import SafetensorError
from safetensors.torch import save_file

from distrec.data.event_types import EventTypes
from distrec.data.prepared import Prepared
from distrec.data.purchase_shards import Customers
from distrec.data.ragged import Ints, Ragged
from distrec.data.recent.histories import RecentEvents
from distrec.data.vectors import ItemVectors
from distrec.data.vocabulary import Vocabulary
from distrec.features.content.catalog import Catalog
from distrec.features.offers import Offers
from distrec.features.segments import Attributes
from distrec.features.store import FeatureStore
from distrec.models.base import Model, Tensors, VectorModel, without_prefix
from distrec.models.item_encoder import ItemEncoder
from distrec.models.ranker import Ranker, RankerSpec
from distrec.models.registry import MODELS
from distrec.models.user_model import UserModel, UserModels, is_users
from distrec.recommend.configurations import Configuration
from distrec.retrieval.ivf_lists import IvfLists
from distrec.retrieval.retriever import Approximation
from distrec.retrieval.tuning import AUTO_ITEMS
from distrec.runtime.artifacts import Artifact, Draft, Manifest
from distrec.runtime.errors import InputError
from distrec.runtime.location import Location
from distrec.runtime.migrations.tensors import model_components
from distrec.runtime.run_layout import EVALUATED, FINAL, PREPARED
from distrec.runtime.tensor_files import load_tensors

KIND = "model"
_ITEMS, WEIGHTS, _OPTIMIZER = "items.parquet", "weights.safetensors", "optimizer.safetensors"
_FEATURES, _RANKERS = "features.safetensors", "rankers.safetensors"
_USERS, _OFFERS = "users.parquet", "offers.parquet"
INDEX, ENCODER = "index.safetensors", "item-encoder.safetensors"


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


def vocabulary_of(manifest: Manifest) -> Vocabulary:
    return Vocabulary.read(manifest.file(_ITEMS))


def _tensors(manifest: Manifest, file: str) -> Tensors:
    """Memory-mapped unless they are packed, so that processes on one node share them."""
    with _naming_damage(manifest), manifest.on_disk([file]) as folder:
        return load_tensors(folder / file)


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
    """Named components, a file each, in one space of item codes."""

    name: str
    model: Model
    vocabulary: Vocabulary
    store: FeatureStore = field(default_factory=FeatureStore)
    rankers: Mapping[str, Ranker] = field(default_factory=dict)
    configurations: Mapping[str, Configuration] = field(default_factory=dict)  # that training chose, by kind of query
    customers: Customers | None = None  # their histories lie in the prepared log
    catalog: Catalog | None = None
    newer_table: pl.DataFrame | None = None  # takes the place of the catalog's
    item_encoder: ItemEncoder | None = None
    new_items: int = 0  # the last ones have no events, and are listed only on request
    event_types: EventTypes | None = None
    clock: str | None = None  # of the histories that it learned from, as `Prepared` has it
    ivf: IvfLists | None = None
    approximation: Approximation | None = None  # of the search for single queries, in a large catalog
    optimizer_state: Tensors | None = None  # is saved, but not loaded
    recent: RecentEvents | None = None  # are added to the customers' histories as those are looked up

    @classmethod
    def load(cls, manifest: BundleManifest) -> Self:
        name, model_class = manifest["model"], manifest.model_class
        files = [file for file in manifest.names() if file.endswith(".safetensors") and file != _OPTIMIZER]
        specs, tensors = model_components(manifest.content, {file: _tensors(manifest, file) for file in files})
        with _naming_damage(manifest):
            vocabulary = vocabulary_of(manifest)
            tables = {
                file: pl.read_parquet(manifest.file(file).open().read())
                for file in {_USERS, _OFFERS} & set(manifest.names())
            }
        attributes = Attributes(tables[_USERS], manifest["users"]) if _USERS in tables else None
        offers = (
            Offers(tables[_OFFERS], dict(manifest["offer_details"]), manifest["offers"]) if _OFFERS in tables else None
        )
        try:
            settings = model_class.Settings(**manifest["model_settings"])
        except TypeError as error:
            raise InputError(f"{name} has changed since the run was trained: {error}. Train it again.") from None
        encoder = ItemEncoder.from_weights(cast(Any, model_class), tensors[ENCODER]) if ENCODER in tensors else None
        catalog, weights = Catalog.beside(manifest), tensors.get(WEIGHTS) or _tensors(manifest, WEIGHTS)
        content = catalog.content() if catalog and encoder else None
        if encoder and content and manifest["new_items"]:  # packing leaves out their rows, and the index's vectors
            weights = content.with_new_rows(encoder, weights, len(vocabulary) - manifest["new_items"])
        model = model_class.from_weights(settings, weights)
        if isinstance(model, UserModel):
            model.require_same_output(manifest["sample_output"])
        if INDEX in tensors and "vectors" not in tensors[INDEX]:
            tensors[INDEX]["vectors"] = cast(VectorModel, model).item_vectors()[tensors[INDEX]["codes"]]
        return cls(
            name,
            model,
            vocabulary,
            FeatureStore.from_weights(tensors.get(_FEATURES, {}), content, attributes, offers),
            {
                each: Ranker.from_weights(RankerSpec(**spec), without_prefix(f"{each}.", tensors[_RANKERS]))
                for each, spec in specs.items()
            },
            {kind: Configuration.from_json(each) for kind, each in manifest["configurations"].items()},
            _customers_of(manifest),
            catalog,
            item_encoder=encoder,
            new_items=manifest["new_items"],
            event_types=EventTypes(**types) if (types := manifest["event_types"]) else None,
            clock=manifest["clock"],
            ivf=IvfLists.from_weights(tensors[INDEX]) if INDEX in tensors else None,
            approximation=Approximation(**search) if (search := manifest["approximation"]) else None,
        )

    def without(self, *kinds: str) -> Self:
        """With the default configuration for those kinds of query."""
        return replace(
            self, configurations={kind: each for kind, each in self.configurations.items() if kind not in kinds}
        )

    @cached_property
    def history_codes(self) -> Ints:
        """For each code in the customers' histories, the bundle's own."""
        assert self.customers
        return self.vocabulary.codes_of(self.customers.vocabulary)

    @property
    def trained_items(self) -> int:
        return len(self.vocabulary) - self.new_items

    @property
    def table(self) -> pl.DataFrame | None:
        """The catalog's row for each item, with nulls where it has none."""
        return None if self.whole_table is None else self.whole_table.head(len(self.vocabulary))

    @cached_property
    def whole_table(self) -> pl.DataFrame | None:
        """`table`, and then the catalog's items that the model lacks."""
        rows = self.newer_table if self.newer_table is not None or self.catalog is None else self.catalog.table()
        if rows is None:
            return None
        ids = self.vocabulary.ids.cast(pl.String).to_frame()
        others = rows.join(ids, on=ids.columns, how="anti", maintain_order="left")
        return pl.concat([ids.join(rows, on=ids.columns, how="left", maintain_order="left"), others], how="diagonal")

    def open_all(self) -> Self:
        """Whatever it would read later, so that it outlasts its files."""
        if self.customers:
            self.customers.open_all()
        _ = self.catalog and self.catalog.file
        return self

    def indexed(self) -> Self:
        """With its item vectors sorted into IVF lists, if it has any."""
        if not isinstance(self.model, VectorModel):
            return self
        return replace(self, ivf=IvfLists.of(self.model.item_vectors().cpu().numpy()))

    @property
    def needs_no_gpu(self) -> bool:
        """Features are counted on CPUs. Only in a large catalog is retrieval most of a ranked list's work."""
        return not isinstance(self.model, VectorModel) or (bool(self.rankers) and self.trained_items < AUTO_ITEMS)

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
            parts: dict[str, Any] = {
                WEIGHTS: self.model,
                _FEATURES: self.store,
                INDEX: self.ivf,
                ENCODER: self.item_encoder,
            }
            files = {file: part.weights() for file, part in parts.items() if part} | {
                _RANKERS: {
                    key: each
                    for name, ranker in self.rankers.items()
                    for key, each in ranker.state_dict(prefix=f"{name}.").items()
                },
                _OPTIMIZER: self.optimizer_state or {},
            }
            for file, tensors in ((file, tensors) for file, tensors in files.items() if tensors):
                with draft.file(file).written_on_disk() as path:
                    save_file(tensors, path)
            self.vocabulary.write(draft.file(_ITEMS))
            self._save_tables(draft)
            if isinstance(self.model, UserModel):
                draft.details["sample_output"] = self.model.sample_output()
            draft.details.update(
                model=self.name,
                model_settings=asdict(self.model.settings),
                items=len(self.vocabulary),
                new_items=self.new_items,
                rankers={name: asdict(each.spec) for name, each in self.rankers.items()},
                configurations={kind: each.to_json() for kind, each in self.configurations.items()},
                approximation=self.approximation and asdict(self.approximation),
                catalog=self.catalog and self.catalog.manifest.fingerprint,
                vocabulary=self.vocabulary.fingerprint(),
                event_types=self.event_types and asdict(self.event_types),
                clock=self.clock,
            )
            draft.details.update(details)

    def _save_tables(self, draft: Draft) -> None:
        tables, store = {}, self.store
        if store.segments:
            tables[_USERS], draft.details["users"] = store.segments.attributes.rows, store.segments.attributes.digest
        if store.offers:
            tables[_OFFERS] = store.offers.rows
            draft.details.update(offers=store.offers.digest, offer_details=list(store.offers.details.items()))
        for name, table in tables.items():
            with draft.file(name).create() as sink:
                table.write_parquet(sink)
