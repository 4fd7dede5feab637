"""A small train step of each kind on any device. Needs only torch, numpy and pyarrow."""

import numpy as np
import torch
from torch.nn.functional import normalize

from distrec.data.ragged import Ragged
from distrec.data.schema import BASKETS
from distrec.data.shards import Sequences, Windows
from distrec.models.atem.mix import AtemMix
from distrec.models.atem.model import Atem
from distrec.models.atem.tem import Tem
from distrec.models.baselines.fpmc import Fpmc
from distrec.models.baselines.gru4rec import Gru4Rec
from distrec.models.baselines.prme import Prme
from distrec.models.batches import Rows, map_tensors
from distrec.models.item_encoder import ItemEncoder
from distrec.models.mdn.cbow import Cbow
from distrec.models.mdn.model import Mdn, MdnSettings
from distrec.models.user_model import Model, user_model
from distrec.runtime.process_group import rank
from distrec.training.capacity import Capacities
from distrec.training.layout import Replicated
from distrec.training.step import TrainStep

COUNTS, STEPS, CPU = np.arange(1, 301), 3, torch.device("cpu")


class Gated(Model):
    reads = BASKETS

    def __init__(self, settings):
        super().__init__(settings)
        self.gate = torch.nn.Linear(settings.dim, settings.dim)

    def forward(self, vectors, mask):
        return (self.gate(vectors).sigmoid() * vectors).sum(1)


MODELS = {
    "atem": (Atem, Atem.Settings(dim=8)),
    "atem-mix": (AtemMix, AtemMix.Settings(dim=8)),
    "tem": (Tem, Tem.Settings(dim=8)),
    "cbow": (Cbow, Cbow.Settings(dim=8)),
    "mdn": (Mdn, MdnSettings(dim=8, hidden=8, tune_vectors=True)),
    "mdn with attention": (Mdn, MdnSettings("rnn-att", "rnn", objective="likelihood", dim=8, hidden=8)),
    "mdn with self-attention": (Mdn, MdnSettings("self-attention", dim=8, hidden=8, tune_vectors=True, time_gaps=True)),
    "atem-mix with a catalog": (AtemMix, AtemMix.Settings(dim=8)),
    "mdn with a catalog": (Mdn, MdnSettings(dim=8, hidden=8, tune_vectors=True)),
    "a user's own": (user_model(Gated), Gated.Settings(dim=8, window=4)),
    "fpmc": (Fpmc, Fpmc.Settings(dim=8)),
    "prme": (Prme, Prme.Settings(dim=8)),
    "gru4rec": (Gru4Rec, Gru4Rec.Settings(dim=8)),
}


def new_step(name, layout, parts=1):
    (model_class, settings), generator = MODELS[name], torch.Generator().manual_seed(0)
    model = model_class.untrained(settings, COUNTS, 0, normalize(torch.randn(len(COUNTS), 8, generator=generator)))
    content = torch.randn(len(COUNTS), 5, generator=generator) if "catalog" in name else None
    encoder = None if content is None else ItemEncoder.untrained(model, 5, 0)
    return TrainStep(model, COUNTS, model.hyperparameters(1000, len(COUNTS)).optimizer, layout, parts, encoder, content)


def planned(name, device, layout=Replicated, parts=1):
    """A train step and the inputs of a few, which hold the same batches and noise on every device."""
    on_cpu, rng, generator = new_step(name, layout(CPU), parts), np.random.default_rng(rank()), torch.Generator()
    rows = Ragged.from_lists([rng.choice(len(COUNTS), rng.integers(2, 15), replace=False) for _ in range(30)])
    sequences = Sequences.whole(rows, None if on_cpu.model.reads == BASKETS else Windows(future=2, sliding=True))
    batches = on_cpu.model.batches(Rows.on(CPU, sequences), STEPS * parts, 80, generator.manual_seed(rank()))
    rates = on_cpu.model.hyperparameters(1000, len(COUNTS)).learning_rate * torch.linspace(1, 0.2, STEPS)
    inputs = on_cpu.inputs(batches, 0, rates, generator, Capacities(CPU, steady=True))
    return new_step(name, layout(torch.device(device)), parts), map_tensors(lambda each: each.to(device), inputs)
