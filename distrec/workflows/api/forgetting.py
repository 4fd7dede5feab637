"""`distrec.forget`."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from distrec.runtime.caller import library_call
from distrec.runtime.console import Console
from distrec.runtime.location import Location
from distrec.workflows.api.inputs import Place
from distrec.workflows.config import Config
from distrec.workflows.forgetting import forget as command


@library_call()
def forget(
    paths: Place | Sequence[Place],
    *,
    user: str | int | None = None,
    users: Iterable[str | int] | Place = (),
    export: str | list[str] | None = None,
    settings: Mapping[str, Any] | None = None,
    verbose: bool = False,
) -> None:
    """Erase customers from runs and stores, as `distrec forget` does. `users` is their ids, or a file of those."""
    config = Config.read(overrides={**(settings or {}), **({"publish.export": export} if export else {})})
    ids, file = ((), os.fspath(users)) if isinstance(users, str | os.PathLike) else (users, None)
    places = [*map(Location.parse, [paths] if isinstance(paths, str | os.PathLike) else paths)]
    command.forget(places, [*ids, user], file, config, Console.for_library(verbose))
