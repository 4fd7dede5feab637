"""How a model is trained, and where its items' features and vectors come from."""

from dataclasses import asdict, dataclass, fields, replace
from typing import Any

from distrec.models.learned import Hyperparameters, Optimizer
from distrec.runtime.errors import InputError
from distrec.runtime.settings import setting

UNDECIDING = "train.checkpoint_seconds", "train.warm_start"


@dataclass(frozen=True)
class TrainSettings:
    epochs: int | None = setting(None, "The most passes over the train slice. The model chooses.", ge=1)
    batch_size: int | None = setting(None, "Instances in a worker's step. The model chooses.", ge=1)
    learning_rate: float | None = setting(None, "The model chooses.", gt=0, allow_inf_nan=False)
    optimizer: Optimizer | None = setting(None, "Row-wise `adagrad` or lazy `adam`. The model chooses.")
    patience: int = setting(
        3, "Epochs, of 50 steps or more, with no gain on validation before a stop. 0: never, as in `atem-mix`.", ge=0
    )
    validation_cases: int | None = setting(None, "The most cases scored after each epoch. The model chooses.", ge=1)
    keep_seen: bool = setting(False, "In validation, let a list hold items that its history has already.")
    final_epochs: int | None = setting(None, "Passes over the whole log for the final model. The model chooses.", ge=1)
    second_stage: bool | None = setting(
        None,
        "Learn rankers, and keep those that help. Unset: for `atem-mix`, and a `contrastive` `mdn`.",
    )
    customers: bool | None = setting(
        None,
        "Learn a ranker for known customers. Unset: as `second_stage`, where they buy baskets or buy again.",
    )
    recent_popularity: bool | None = setting(
        None,
        "Let the anonymous ranker favour what is popular at the log's end. Unset: for baskets, and not for histories.",
    )
    shard_tables: bool | None = setting(
        None, "Split the item tables' rows among the workers. Unset: if they would not fit on one GPU."
    )
    seed: int = setting(0, "Decides the first weights, the order of the data and the noise.", ge=0, lt=2**63)
    warm_start: str | None = setting(
        None, "An earlier run, or a store, whose model this one goes on from.", min_length=1
    )
    checkpoint_seconds: float = setting(600, "Seconds between checkpoints within an epoch. Its end has one too.", ge=0)

    def deciding(self) -> dict[str, Any]:
        """Those on which the weights depend. A warm start counts by its model, wherever that is kept."""
        return {name: value for name, value in asdict(self).items() if f"train.{name}" not in UNDECIDING}

    def applied_to(self, hyperparameters: Hyperparameters) -> Hyperparameters:
        chosen = {field.name: getattr(self, field.name, None) for field in fields(hyperparameters)}
        if hyperparameters.fixed_schedule:
            chosen["final_epochs"] = self.final_epochs or self.epochs
        return replace(hyperparameters, **{name: value for name, value in chosen.items() if value is not None})


@dataclass(frozen=True)
class CustomerSettings:
    """Of the customer ranker."""

    cuts: int | None = setting(
        None,
        "The most cutoffs before the validation slice that it learns from. Unset: 8, or 4 in a large log.",
        ge=1,
        le=52,
    )
    weight_decay: float = setting(
        0.3, "Of its network. A log has few promotions, which a freer one learns by heart.", ge=0, le=100
    )
    size_power: float = setting(0.75, "A purchase weighs its basket's size to minus this power.", ge=0, le=2)
    examples: int | None = setting(
        None, "The most next baskets that it learns from. Unset: 20,000 for each core of the workers.", ge=1
    )


@dataclass(frozen=True)
class CatalogSettings:
    file: str | None = setting(None, "A table with a row for each item. In `score`, a newer one.", min_length=1)
    features: str | list[str] | None = setting(
        None, "Its columns to learn from, or `none`. Unset: all that say something."
    )
    kinds: str | list[str] | None = setting(None, "Of columns that are guessed wrong, as in `size=category,name=text`.")
    encoder: str | None = setting(None, "A sentence encoder for its texts: a hub id or a folder.", min_length=1)

    def __post_init__(self) -> None:
        if self.file is None and (self.features is not None or self.kinds or self.encoder):
            raise InputError("catalog.features, kinds and encoder need a catalog. Give one with --items.")


@dataclass(frozen=True)
class VectorSettings:
    """With neither a file nor a run, CBOW learns the vectors from the log."""

    file: str | None = setting(
        None, "Parquet of `item, vector`. In `score`, its new items join the catalog.", min_length=1
    )
    run: str | None = setting(None, "Another run, whose item vectors are used.", min_length=1)
    window: int = setting(5, "Events on each side from which CBOW predicts an event.", ge=1, le=100)
    epochs: int | None = setting(None, "CBOW's passes over the train slice. Unset: more for a smaller log.", ge=1)

    def __post_init__(self) -> None:
        if self.file and self.run:
            raise InputError("vectors.file and vectors.run both say where item vectors come from. Set only one.")
