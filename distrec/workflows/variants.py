"""Other ways to use the evaluated model, which a report shows beside it, and what each gains or costs."""

from typing import NamedTuple

from distrec.evaluation.bootstrap import Bootstrap
from distrec.evaluation.evaluator import ANONYMOUS, ModelSpec
from distrec.evaluation.measures import Figure
from distrec.evaluation.settings import EvaluateSettings
from distrec.evaluation.verdict import describe
from distrec.recommend.bundle import Bundle, BundleManifest
from distrec.recommend.penalties import check_novelty


class Variant(NamedTuple):
    name: str
    spec: ModelSpec
    condition: str  # begins a sentence

    def note(self, model: str, bootstrap: Bootstrap, settings: EvaluateSettings) -> str:
        accuracy, popularity = Figure(settings.headline), Figure(f"popularity@{settings.k}")
        before, after = (bootstrap.estimate(name, popularity).value for name in (model, self.name))
        return (
            f"{self.condition}, {settings.headline} is {bootstrap.estimate(self.name, accuracy).value:.4f} "
            f"({describe(bootstrap.estimate(self.name, accuracy, minus=model))}), "
            f"and a listed item has {after:,.0f} events on average against {before:,.0f}."
        )


def variants_of(bundle: Bundle, manifest: BundleManifest, novelty: float) -> list[Variant]:
    check_novelty(novelty, bundle.name)
    found = []
    if ANONYMOUS in bundle.configurations:
        alone = ModelSpec(manifest, without="ranker")
        found.append(Variant(f"{bundle.name}, first stage", alone, "With the model alone"))
    if novelty:
        novel = ModelSpec(manifest, novelty=novelty)
        found.append(Variant(f"{bundle.name}, novelty {novelty:g}", novel, f"With score.novelty at {novelty:g}"))
    return found
