"""A job's stages. Every rank runs each one. A stage that an earlier try finished is read from its checkpoint."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from safetensors.torch import load_file, save_file

from distrec.models.base import Tensors
from distrec.runtime.artifacts import Draft, Manifest, remove_if_ours
from distrec.runtime.hardware import release_freed_memory
from distrec.runtime.process_group import ProcessGroup
from distrec.runtime.threads import thread_pool
from distrec.training.checkpoint import Checkpoint
from distrec.training.checkpoint_store import CheckpointStore, restore
from distrec.training.progress import Progress, Report, Status
from distrec.training.trainer import Trainer, TrainTask

T = TypeVar("T")
R = TypeVar("R")
_TENSORS = "tensors.safetensors"


@dataclass(frozen=True)
class Stages:
    checkpoints: CheckpointStore
    group: ProcessGroup
    report: Report
    checkpoint_seconds: float

    def train(self, task: TrainTask, stage: str | None = None) -> Checkpoint:
        """With no `stage` it is the retriever's own training, whose every epoch is reported."""
        store = self._store(stage)

        def report(progress: Progress) -> None:
            done = (progress.epoch - 1 + progress.done) / progress.epochs
            self.report(Status(stage, min(done, 0.99)) if stage else progress)

        with store.saving() as save:
            state = Trainer(task, restore(self._found(store)), report, save, self.checkpoint_seconds).fit()
        if stage:
            self.report(Status(stage, 1))
        return state

    def whole(self, stage: str | None = None) -> Checkpoint:
        """What `train` left on the first rank, which alone has the whole of sharded tables. It is mapped, not read."""
        return restore(self._found(self._store(stage)))

    def files(self, stage: str, write: Callable[[Draft], dict[str, Any] | None]) -> Manifest:
        """Every rank may write files of its own. What the first one's call returns goes into the manifest."""
        store = self._store(stage)
        if found := self._found(store):
            return found
        self.report(Status(stage))
        release_freed_memory()
        with ExitStack() as stack:
            own = [] if self.group.rank else [stack.enter_context(store.artifact.writing())]
            (draft,) = own + self.group.gather(own)[len(own) :]
            draft.details.update(write(draft) or {})
            self.group.gather([])  # all have written
        self.report(Status(stage, 1))
        manifest = self.group.from_first(store.latest)
        assert manifest
        return manifest

    def tensors(self, stage: str, compute: Callable[[], Tensors]) -> Tensors:
        """They are mapped from the checkpoint, so that the ranks of a node share one copy."""

        def write(draft: Draft) -> None:
            tensors = compute()
            if not self.group.rank:
                with draft.on_disk() as folder:
                    save_file(tensors, folder / _TENSORS)

        with self.files(stage, write).on_disk() as folder:
            return load_file(folder / _TENSORS)

    def tracked(self, stage: str, function: Callable[[T], R], pieces: Sequence[T]) -> Iterator[R]:
        """This rank's own pieces, in threads."""
        with thread_pool(torch.get_num_threads()) as map_:
            results: Iterable[R] = map_(function, pieces)
            for number, result in enumerate(results):
                self.report(Status(stage, number / len(pieces)))
                yield result

    def clear(self) -> None:
        """On the first rank, once the job's result is saved."""
        for store in self.checkpoints.stages():
            remove_if_ours(store.artifact.folder)

    def _store(self, stage: str | None) -> CheckpointStore:
        return self.checkpoints.of_stage(re.sub("[^a-z0-9]+", "-", stage.lower())) if stage else self.checkpoints

    def _found(self, store: CheckpointStore) -> Manifest | None:
        return self.group.from_first(lambda: None if store.drop_if_damaged() else store.latest())
