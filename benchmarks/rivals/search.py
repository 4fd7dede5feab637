"""How every rival is tuned."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

Choices = dict[str, tuple[Sequence[Any], Any]]  # each setting's values in order, and the one to start from


def best_settings(choices: Choices, figure_of: Callable[..., float]) -> dict[str, Any]:
    """One setting at a time moves to a neighbouring value, until no such move gains."""
    figure, best, before = cache(figure_of), {name: first for name, (_, first) in choices.items()}, None
    while best != before:
        before = best
        for name, (values, _) in choices.items():
            place = values.index(best[name])
            moves = [best | {name: value} for value in values[max(place - 1, 0) : place + 2]]
            best = max([best, *moves], key=lambda settings: figure(**settings))
    return best
