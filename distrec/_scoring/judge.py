"""What one evaluating actor does: list for a block of test cases with every contender, and mark the lists."""

from dataclasses import dataclass, field, replace

from distrec._bundle import Bundle
from distrec._data.prepared import Prepared
from distrec._evaluation.cases import CASES_IN_A_BLOCK, Cases
from distrec._evaluation.measures import BlockSums, Exam
from distrec._evaluation.settings import EvaluateSettings
from distrec._lister import Lister
from distrec._ragged import Ints, Ragged
from distrec._schema import TEST
from distrec._shards import read_all
from distrec._stage import Manifest
from distrec._vocabulary import Vocabulary


@dataclass(frozen=True)
class Contender:
    source: Manifest | Bundle  # an actor loads a stored one itself
    second_stage: bool = True  # where it has one
    novelty: float = 0.0

    @property
    def items(self) -> int:
        return self.source["items"] if isinstance(self.source, Manifest) else len(self.source.vocabulary)


@dataclass(frozen=True)
class JudgingJob:
    prepared: Prepared
    contenders: dict[str, Contender]
    settings: EvaluateSettings
    keep_seen: bool
    block_size: int = field(default_factory=lambda: CASES_IN_A_BLOCK)  # the driver's, on every node

    def exam(self) -> Exam:
        cases = Cases.of(read_all(self.prepared.shards(TEST)))
        return Exam(cases, self.prepared.train_vocabulary().counts, self.settings, self.keep_seen, self.block_size)

    def catalogs(self) -> dict[str, int]:
        return {name: contender.items for name, contender in self.contenders.items()}


class Judge:
    def __init__(self, job: JudgingJob, use_gpu: bool = False) -> None:
        in_shards = job.prepared.full_vocabulary()
        self._exam = job.exam()
        self._contenders = {name: _Entrant(each, in_shards, use_gpu) for name, each in job.contenders.items()}

    def __call__(self, block: int) -> dict[str, BlockSums]:
        return {
            name: self._exam.mark(block, each.top_k, each.codes, each.counts) for name, each in self._contenders.items()
        }


class _Entrant:
    def __init__(self, contender: Contender, in_shards: Vocabulary, use_gpu: bool) -> None:
        bundle = Bundle.load(contender.source) if isinstance(contender.source, Manifest) else contender.source
        if not contender.second_stage:
            bundle = replace(bundle, second_stage=None)
        self.codes, self.counts = bundle.vocabulary.codes_of(in_shards), bundle.vocabulary.counts
        self._lister = Lister(bundle, use_gpu=use_gpu, novelty=contender.novelty)

    def top_k(self, contexts: Ragged, k: int, seen: Ragged) -> Ints:
        return self._lister.top_k(contexts, k, seen)[0].items
