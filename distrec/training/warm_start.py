"""The earlier model that a run goes on from.

It is always a run's evaluated model. The final one has learned from the rows that this run holds out.
"""

from dataclasses import dataclass
from typing import Any, Self, cast

import numpy as np
import torch

from distrec.data.prepared import Prepared
from distrec.data.provenance import Provenance
from distrec.data.vectors import ItemVectors
from distrec.data.vocabulary import UNKNOWN, Vocabulary
from distrec.models.learned import LearnedModel
from distrec.models.registry import BASELINES
from distrec.models.user_model import UserModels
from distrec.recommend.bundle import Bundle, BundleManifest, bundle_manifest, optimizer_state
from distrec.recommend.new_items import share_a_space
from distrec.runtime.errors import InputError
from distrec.runtime.location import Location
from distrec.runtime.run_layout import EVALUATED
from distrec.runtime.store import live_run
from distrec.training.carry_over import CarryOver, rotated_towards, share_of_new_events

_CURE = "Leave --warm-start out once, to start cold."


@dataclass(frozen=True)
class WarmStart:
    earlier: BundleManifest

    @classmethod
    def find(cls, run_or_store: str, name: str, classes: UserModels = ()) -> Self:
        earlier = bundle_manifest(live_run(Location.parse(run_or_store)) / EVALUATED, classes)
        if name in BASELINES:
            raise InputError(f"{name} has no weights to carry over. Leave --warm-start out.")
        if earlier["model"] != name:
            raise InputError(
                f"{run_or_store} holds {earlier['model']}, and this run trains {name}. "
                f"Add --model {earlier['model']}, or leave --warm-start out."
            )
        return cls(earlier)

    def may_have_seen_test_rows_of(self, prepared: Prepared) -> bool:
        return Provenance.of(self.earlier).may_include_test_rows_of(prepared.manifest)

    def check(self, settings: Any, prepared: Prepared, given_vectors: ItemVectors | None) -> None:
        """`given_vectors` are those that the model must take as they are."""
        bundle = Bundle.load(self.earlier)
        model = cast(LearnedModel, bundle.model)
        ours = model.untrained(settings, np.ones(1, np.int64), 0, torch.ones(1, settings.dim))
        if _widths(ours) != _widths(model):
            theirs = self.earlier["model_settings"]
            changes = [
                f"model.{key} was {was} and is now {getattr(settings, key)}"
                for key, was in theirs.items()
                if getattr(settings, key) != was
            ]
            raise InputError(f"The weights in {self.earlier.folder.parent} do not fit: {', '.join(changes)}. {_CURE}")
        ids = prepared.train_vocabulary().ids
        if (bundle.vocabulary.encode(ids) == UNKNOWN).all():
            raise InputError(
                f"{self.earlier.folder.parent} knows none of this log's items: it has {bundle.vocabulary.ids[0]!r}, "
                f"and the log has {ids[0]!r}. Check --item-col, or leave --warm-start out."
            )
        if given_vectors and not share_a_space(bundle, given_vectors):
            raise InputError(f"The supplied vectors differ from those of {self.earlier.folder.parent}. {_CURE}")

    def carried_to(self, vocabularies: dict[str, Vocabulary]) -> CarryOver:
        bundle = Bundle.load(self.earlier)
        rows = {phase: bundle.vocabulary.codes_of(each) for phase, each in vocabularies.items()}
        learned = bundle.vocabulary.learned
        is_trained = (np.arange(len(learned)) < bundle.trained_items) & (learned != UNKNOWN)
        rows = {phase: np.where(is_trained[each], each, UNKNOWN) for phase, each in rows.items()}
        new_share = share_of_new_events(vocabularies[EVALUATED].counts, learned, rows[EVALUATED])
        snapshot = bundle.model.weights() | optimizer_state(self.earlier)
        return CarryOver(snapshot, self.earlier["optimizer"], rows, new_share)

    def aligned(self, vectors: torch.Tensor, vocabulary: Vocabulary) -> torch.Tensor:
        bundle = Bundle.load(self.earlier)
        rows = bundle.vocabulary.codes_of(vocabulary)
        return rotated_towards(vectors, torch.from_numpy(bundle.vectors().matrix), rows)


def _widths(model: LearnedModel) -> dict[str, torch.Size]:
    dense = {name: weights.shape for name, weights in model.state_dict().items()}
    return dense | {name: table.shape[1:] for name, table in model.tables.items()}
