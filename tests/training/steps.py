"""A small learner of each kind on any device. Needs only torch, numpy and pyarrow."""

import numpy as np
import torch
from torch.nn.functional import normalize

from distrec._models.atem import Atem
from distrec._models.atem_mix import AtemMix
from distrec._models.cbow import Cbow
from distrec._models.fpmc import Fpmc
from distrec._models.gru4rec import Gru4Rec
from distrec._models.mdn.model import Mdn, MdnSettings
from distrec._models.noise import NoiseSampler
from distrec._models.prme import Prme
from distrec._models.tem import Tem
from distrec._ragged import Ragged
from distrec._schema import BASKETS
from distrec._shards import Sequences, Windows
from distrec._training.layout import Replicated
from distrec._training.learner import Learner

COUNTS, STEPS = np.arange(1, 301), 3
MODELS = {
    "atem": (Atem, Atem.Settings(dim=8)),
    "atem-mix": (AtemMix, AtemMix.Settings(dim=8)),
    "tem": (Tem, Tem.Settings(dim=8)),
    "cbow": (Cbow, Cbow.Settings(dim=8)),
    "mdn": (Mdn, MdnSettings(dim=8, hidden=8, tune_vectors=True)),
    "mdn with attention": (Mdn, MdnSettings("rnn-att", "rnn", objective="likelihood", dim=8, hidden=8)),
    "fpmc": (Fpmc, Fpmc.Settings(dim=8)),
    "prme": (Prme, Prme.Settings(dim=8)),
    "gru4rec": (Gru4Rec, Gru4Rec.Settings(dim=8, dropout=0)),
}


def planned(name, device):
    """A learner and its steps, which hold the same batches and noise on every device."""
    (model_class, settings), rng, device = MODELS[name], np.random.default_rng(0), torch.device(device)
    vectors = normalize(torch.randn(len(COUNTS), 8, generator=torch.Generator().manual_seed(0)))
    model = model_class.untrained(settings, COUNTS, 0, vectors)
    learner = Learner(model, model.recipe(1000, len(COUNTS)), Replicated(device))
    rows = Ragged.from_lists([rng.choice(len(COUNTS), rng.integers(2, 15), replace=False) for _ in range(30)])
    sequences = Sequences.whole(rows, None if model.reads == BASKETS else Windows(future=2, sliding=True))
    sampler = NoiseSampler(torch.from_numpy(COUNTS), model.noise_shape(256))
    coming = [(batch, moved(sampler.draw(), device)) for batch in model.batches(sequences, STEPS, rng)]
    return learner, learner.plan(coming)


def moved(value, device):
    if isinstance(value, dict):
        return {name: moved(each, device) for name, each in value.items()}
    if hasattr(value, "__dataclass_fields__"):
        on_host = {name: each for name, each in vars(value).items() if name == "active"}
        return type(value)(**moved(vars(value), device) | on_host)
    return value.to(device) if torch.is_tensor(value) else value
