"""The files that a user gives to `score`."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from distrec.data.reading.id_tables import KEY, read_id_table, tables_in
from distrec.data.reading.log import Log, LogSettings, open_queries
from distrec.data.schema import QUERY, USER
from distrec.data.vectors import SuppliedVectors
from distrec.recommend.rules.rules import Rules
from distrec.runtime.artifacts import fingerprint
from distrec.runtime.errors import InputError
from distrec.serving.batch.settings import ScoreSettings


@dataclass(frozen=True)
class ScoreInputs:
    queries: Log | None
    rules: Rules
    vectors: SuppliedVectors | None
    notes: list[str]

    @classmethod
    def open(
        cls,
        settings: ScoreSettings,
        log: LogSettings,
        vectors: str | None,
        scratch: Path,
        further_keys: Collection[str] = (),
    ) -> Self:
        """`further_keys` are columns that lists will have besides those of the queries and the users."""
        if settings.queries and settings.per:
            raise InputError("--queries and --per both say what to score. Give only one of them.")
        queries = open_queries([settings.queries], log, scratch) if settings.queries else None
        described = {QUERY: settings.queries, USER: settings.users} if settings.allow or settings.deny else {}
        lists, notes = {role: tables_in(file, log, scratch) for role, file in described.items() if file}, list[str]()
        allow, deny = (
            read_id_table(file, rule, log, scratch, notes, lists, further_keys) if file else None
            for rule, file in (("allow", settings.allow), ("deny", settings.deny))
        )
        if allow and allow.rows.is_empty():
            raise InputError(f"{settings.allow} is empty, or has nothing in stock. To allow all, leave out --allow.")
        for table in (each for each in (allow, deny) if each and each.owners):
            if not any(table.binds(owners.drop(KEY)).any() for owners in table.owners):
                raise InputError(
                    f"No {table.key} of {table.source}, such as {table.rows[KEY].drop_nulls()[0]!r}, is one that "
                    f"--users or --queries has, such as {table.owners[0][KEY][0]!r}. Write them alike."
                )
        supplied = SuppliedVectors.find(vectors, log.item_col, scratch) if vectors else None
        return cls(queries, Rules(allow, deny, **settings.written), supplied, notes)

    def fingerprint(self) -> str:
        filters = [table and table.fingerprinted() for table in (self.rules.allow, self.rules.deny)]
        filters += [[name, table.fingerprinted()] for name, table in self.rules.kept]
        return fingerprint([file and file.fingerprint() for file in (self.queries, self.vectors)], filters)
