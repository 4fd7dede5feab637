"""Which items may be listed."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from distrec.data.ragged import Ints, Mask
from distrec.data.vocabulary import UNKNOWN, Vocabulary
from distrec.runtime.errors import InputError

MAX_K = 10_000


class NothingEligibleError(InputError):
    """The rules leave none of a model's items."""


@dataclass(frozen=True)
class Eligible:
    """The codes of the items that may be recommended, in rising order."""

    codes: Ints
    unknown_ids: tuple[str, ...] = ()  # in the allow and deny lists
    permitted: Mask | None = None  # by the filters, were new items eligible. None with no filter.

    @classmethod
    def among(
        cls, vocabulary: Vocabulary, allow: pl.Series | None, deny: pl.Series | None, new_items: int = 0
    ) -> "Eligible":
        """The vocabulary's last `new_items` are eligible only where `allow` names them."""
        if allow is not None and allow.is_empty():
            raise InputError("The allow list is empty. List the items to allow, or leave it out to allow all.")
        permitted, unknown = np.full(len(vocabulary), allow is None), list[str]()
        for ids, verdict in ((allow, True), (deny, False)):
            if ids is not None:
                text = ids.drop_nulls().unique(maintain_order=True).cast(pl.String)
                codes = codes_of(vocabulary, text)
                permitted[codes[codes != UNKNOWN]] = verdict
                unknown += text.filter(codes == UNKNOWN).to_list()
        mask = permitted & (np.arange(len(vocabulary)) < len(vocabulary) - new_items * (allow is None))
        found = cls(np.arange(len(mask)), tuple(unknown), None if allow is None and deny is None else permitted)
        return found.within(mask, vocabulary)

    def within(self, mask: Mask, vocabulary: Vocabulary) -> "Eligible":
        if not mask[self.codes].any():
            raise NothingEligibleError(
                "The allow and deny lists leave no item that the model knows. "
                f"Check that their ids are written as in the log, such as {vocabulary.ids[0]!r}."
            )
        return replace(self, codes=self.codes[mask[self.codes]])

    def only(self, mask: Mask) -> "Eligible":
        permitted = mask if self.permitted is None else mask & self.permitted
        return Eligible(self.codes[mask[self.codes]], self.unknown_ids, permitted)

    def list_length(self, k: int) -> int:
        length = min(k, len(self.codes))
        if not 1 <= length <= MAX_K:
            raise InputError(f"k must be between 1 and {MAX_K:,}, not {k:,}.")
        return length


def codes_of(vocabulary: Vocabulary, ids: pl.Series) -> Ints:
    """Of a rule's ids, which another program may have spelled its own way."""
    codes = vocabulary.encode(ids)
    return vocabulary.encode(vocabulary.respelled(ids)) if (codes == UNKNOWN).any() else codes
