"""Where a shop's site reads its lists: PostgreSQL, SQLite, Redis or a Delta table."""

from distrec.data.reading.formats.lakehouse import DELTA_LOG
from distrec.runtime.databases import REDIS, Database
from distrec.runtime.location import Location
from distrec.serving.batch.destinations.base import Destination
from distrec.serving.batch.destinations.delta import DeltaLists
from distrec.serving.batch.destinations.redis import RedisLists
from distrec.serving.batch.destinations.sql import PostgresLists, SqliteLists

__all__ = ["KINDS", "Destination", "destination_at"]

KINDS = "postgresql://, sqlite:/// or redis://, or a Delta table whose name ends in .delta"


def destination_at(uri: str) -> Destination | None:
    """None for the name of a plain file."""
    if database := Database.parse(uri):
        return (RedisLists if database.system == REDIS else SqliteLists if database.file else PostgresLists)(database)
    place = Location.parse(uri)
    is_delta = place.name.lower().endswith(".delta") or (place.is_folder() and (place / DELTA_LOG).is_folder())
    return DeltaLists(place) if is_delta else None
