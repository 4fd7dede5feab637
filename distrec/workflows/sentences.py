"""Vectors for a catalog's texts, from a pretrained sentence encoder. It is an optional extra, and runs on Ray Data."""

from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import numpy as np
import polars as pl

from distrec.data.ragged import Floats
from distrec.data.reading.catalog import Kind
from distrec.retrieval.search import Gpus
from distrec.runtime.errors import InputError
from distrec.workflows.run import Run

SENTENCES = "sentence vectors"
_TEXTS_A_PART = 2048


@dataclass(frozen=True)
class _Texts:
    encoder: str
    texts: pl.Series


class _Encoder:
    def __init__(self, job: _Texts, gpus: Gpus = ()) -> None:
        from sentence_transformers import SentenceTransformer  # slow to import

        try:
            self._model: Any = SentenceTransformer(job.encoder, device=str(gpus[0]) if gpus else "cpu")
        except (OSError, ValueError) as error:
            cause = str(error).partition("\n")[0]
            raise InputError(
                f"catalog.encoder must be a hub id or a folder that every node can read: {cause}"
            ) from None
        self._texts = job.texts

    def __call__(self, part: int) -> tuple[int, Floats]:
        texts = self._texts.slice(part * _TEXTS_A_PART, _TEXTS_A_PART).to_list()
        return part, self._model.encode(texts, show_progress_bar=False).astype(np.float32)


def with_sentence_vectors(run: Run, encoder: str, rows: pl.DataFrame, features: dict[str, Kind]) -> pl.DataFrame:
    if not find_spec("sentence_transformers"):
        raise InputError(
            'catalog.encoder needs an extra. Run `pip install ".[text]"` in the project, or remove that setting.'
        )
    # Tags are read too, since titles such as "Milk, 1 litre" may pass for them.
    columns = [
        pl.col(name).list.join(", ") if kind == "tags" else pl.col(name)
        for name, kind in features.items()
        if kind in ("text", "tags")
    ]
    if not columns:
        raise InputError("catalog.encoder is set, but no feature of the catalog is text. Add titles, or remove it.")
    joined = rows.select(pl.concat_str(columns, separator=". ", ignore_nulls=True).replace("", None)).to_series()
    job = _Texts(encoder, joined.drop_nulls().unique(maintain_order=True))
    parts = -(-len(job.texts) // _TEXTS_A_PART)
    if run.may_use_ray and (run.cluster.was_asked_for or parts > 1):
        workers = run.cluster.workers(most_cpu_workers=parts)
        from distrec.serving.batch.on_ray import map_parts  # Ray is imported only once the cluster has set it up

        run.console.say(f"  Encoding {len(job.texts):,} texts on {workers}.")
        results = map_parts(_Encoder, job, parts, workers, run.console.say)
    else:
        results = map(_Encoder(job, () if run.may_use_ray else run.own_gpus()), range(parts))
    done = dict(run.console.track(results, len(job.texts), "texts", lambda each: len(each[1])))
    vectors = pl.Series(np.concatenate([done[part] for part in range(parts)]) if parts else []).cast(
        pl.List(pl.Float32)
    )
    places = joined.replace_strict(job.texts, pl.int_range(len(job.texts), eager=True), default=None)
    return rows.with_columns(vectors.gather(places.cast(pl.UInt32)).alias(SENTENCES))
