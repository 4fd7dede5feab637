"""Every model passes the checks that `distrec.check_model` offers to users."""

import pytest

from distrec.models.registry import MODELS
from distrec.workflows.api import contract

SMALL_MDN = {
    "model.name": "mdn",
    "model.hidden": 16,
    "model.window": 4,
    "model.noise_items": 32,
    "vectors.epochs": 3,
    "train.batch_size": 192,
    "train.second_stage": False,
}
PAPERS_ARCHITECTURES = [("cboi", "ff"), ("rnn", "ff"), ("rnn", "rnn"), ("rnn-att", "rnn")]
UNLEARNED = ("popular", "recent", "recent-popular", "own-top")
OBJECTIVES = {
    "likelihood": PAPERS_ARCHITECTURES,
    "contrastive": [("cboi", "ff"), ("rnn-att", "rnn"), ("rnn-att", "ff"), ("self-attention", "ff")],
}
VARIANTS = {name: {"model.name": name} for name in MODELS} | {
    f"{encoder}-{decoder}-{objective}": SMALL_MDN
    | {"model.encoder": encoder, "model.decoder": decoder, "model.objective": objective, "model.components": 3}
    for objective, architectures in OBJECTIVES.items()
    for encoder, decoder in architectures
}
VARIANTS["mdn"] = SMALL_MDN | {"train.second_stage": True}


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_model_keeps_the_contract(variant, tmp_path):
    settings, name = VARIANTS[variant], VARIANTS[variant]["model.name"]
    small = {"model.dim": 16} if hasattr(MODELS[name].Settings, "dim") else {}
    subject = contract.trained(settings | small | {"train.epochs": 8 if name == "gru4rec" else 3}, tmp_path / "run")
    checks = contract.OF_EVERY_MODEL + contract.OF_A_LEARNED_MODEL * (name not in UNLEARNED)
    assert [check.__name__ for check in checks if not check(subject)] == []
    sources = subject.model.recommend([["g0-0"]], k=4)["source"]
    assert set(sources) == {"popular" if name in ("popular", "recent") else "model"}
