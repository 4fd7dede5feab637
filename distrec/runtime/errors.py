"""Errors whose message is meant for the user."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from importlib import import_module
from typing import Any


class InputError(ValueError):
    """Bad input or usage. The message names the cause and the remedy."""

    def __init__(self, message: str = "") -> None:
        super().__init__(without_credentials(message))


class DamagedModelError(InputError):
    def __init__(self, message: str = "The model is damaged: it gives NaN scores. Train it again.") -> None:
        super().__init__(message)


class DamagedFileError(InputError):
    def __init__(self, message: str, file: object = "") -> None:
        super().__init__(message)
        self.file = str(file)


class LaterVersionError(InputError):
    """What a later distrec wrote is not damaged, and must not be replaced as if it were."""


class NoRoomError(OSError):
    """A disk or a quota is full."""


class GateError(RuntimeError):
    """A run is not fit to be published."""


class TrainingError(RuntimeError):
    """Training could not produce a usable model."""


class ClusterError(RuntimeError):
    """Work failed on Ray."""


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence, with a leading space, that suggests the closest choice; empty when none is close."""
    close = get_close_matches(word, list(choices), n=1)
    return f" Did you mean {close[0]}?" if close else ""


def import_extra(module: str, extra: str, needed_by: str) -> Any:
    try:
        return import_module(module)
    except ImportError:
        raise InputError(f'{needed_by} needs an extra. Run `pip install ".[{extra}]"` in the project.') from None


def without_credentials(text: str) -> str:
    """A message may repeat a URI as the user wrote it, with a password, `KEY:SECRET@` or a signature in it."""
    text = re.sub(r"(\b(?:postgres(?:ql)?|rediss?)(?:\+\w+)?://[^\s/:]*):\S*@", r"\1@", text)
    return re.sub(r"(?<=://)[^\s/:]*:[^\s@]*@|(?:(?<=[?&]sig=)|(?<=[?&]password=))[^\s&]+", "", text)


def scrubbed(value: Any) -> Any:
    """JSON whose text is `without_credentials`, for what is stored."""
    if isinstance(value, dict):
        return {key: scrubbed(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [*map(scrubbed, value)]
    return without_credentials(value) if isinstance(value, str) and "://" in value else value
