"""The checks that an experiment's arms can be compared at all."""

import math

import polars as pl
import scipy

from distrec.data.reading.arms import SHARE
from distrec.data.schema import ARM, USER
from distrec.runtime.errors import InputError, did_you_mean

ALARM = 0.001  # the p-value below which a split is not taken to be random
_MOST_ARMS = 50


def checked_split(arms: pl.DataFrame, control: str, planned: dict[str, float]) -> pl.DataFrame:
    """One row for each customer."""
    customers = arms.select(USER, ARM).unique(maintain_order=True)
    sizes: dict[str, int] = dict(customers[ARM].value_counts().sort(ARM).rows())
    if not 2 <= len(sizes) <= _MOST_ARMS:
        raise InputError(f"An experiment has 2 to {_MOST_ARMS} arms with customers, and this table has {len(sizes):,}.")
    if control not in sizes:
        raise InputError(f"No arm is named {control!r}.{did_you_mean(control, sizes)} They are: {', '.join(sizes)}.")
    if len(twice := customers.filter(pl.col(USER).is_duplicated())):
        raise InputError(
            f"The split is broken: {twice[USER].n_unique():,} customers are in two arms or more, such as "
            f"{twice[USER][0]!r} in {twice[ARM][0]!r} and {twice[ARM][1]!r}. Give the arms of one experiment only."
        )
    stated = arms.select(ARM, SHARE).drop_nulls().unique()
    if not planned and stated[ARM].is_duplicated().any():
        raise InputError("The share column differs within an arm. Give the planned split with --shares.")
    shares = planned or dict(stated.rows()) or dict.fromkeys(sizes, 1.0)
    if sizes.keys() - shares.keys() or not all(0 < each < math.inf for each in shares.values()):
        raise InputError(f"Give each of the arms {', '.join(sizes)} a share above zero in --shares.")
    found = [sizes.get(arm, 0) for arm in shares]
    expected = [len(customers) * each / sum(shares.values()) for each in shares.values()]
    if (chance := scipy.stats.chisquare(found, expected).pvalue) < ALARM:
        counts = ", ".join(f"{arm} has {n:,}, not {e:,.0f}" for arm, n, e in zip(shares, found, expected, strict=True))
        raise InputError(
            f"The split is broken, by a sample-ratio mismatch (p = {chance:.1g}): {counts}. Customers were lost or "
            "added unevenly, so the arms cannot be compared. Give every assigned customer, and not only those who were "
            "shown a list. If another split was planned, give it with --shares."
        )
    if lone := [arm for arm, size in sizes.items() if size < 2]:
        raise InputError(f"The arm {lone[0]!r} has one customer, which gives no interval.")
    return customers
