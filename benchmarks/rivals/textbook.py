"""The MDN as a textbook would write it in torch: a padded row an instance, and dense Adam."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn
from torch.distributions import Categorical, Independent, MixtureSameFamily, Normal
from torch.nn.functional import normalize, softplus

from distrec.evaluation.cases import Cases

BATCH = 1024


def trainer(model: nn.Module, cases: Cases, device: torch.device, window: int = 1000) -> Callable[[], None]:
    """Takes a pass over the cases for each call. Its batches are made now, off the clock."""
    order = np.random.default_rng(0).permutation(len(cases))
    parts = [cases[rows] for rows in np.array_split(order, -(-len(cases) // BATCH))]
    batches = [
        [torch.from_numpy(rows.padded(-1)).to(device) for rows in (part.contexts().last(window), part.truths())]
        for part in parts
    ]
    adam = torch.optim.Adam(model.to(device).parameters(), fused=True)

    def one_pass() -> None:
        for contexts, truths in batches:
            adam.zero_grad()
            model(contexts, truths).backward()
            adam.step()

    return one_pass


class TextbookMdn(nn.Module):
    """The paper's RNN-FF, trained by likelihood."""

    def __init__(self, vectors: Tensor, hidden: int, components: int, tune_vectors: bool) -> None:
        super().__init__()
        self.items, dim = nn.Embedding.from_pretrained(vectors.clone(), freeze=not tune_vectors), vectors.shape[1]
        self.gru, self.components = nn.GRU(dim, hidden, batch_first=True), components
        self.heads = nn.Linear(hidden, components * (2 * dim + 1))

    def forward(self, histories: Tensor, futures: Tensor) -> Tensor:
        read, wanted = (histories >= 0)[..., None], futures >= 0
        states, _ = self.gru(normalize(self.items(histories.clamp(min=0)), dim=2))
        raw = self.heads((states * read).sum(1) / read.sum(1)).unflatten(1, (self.components, -1))
        means, variances, logits = raw.split(self.items.embedding_dim, 2)
        gaussians = Normal(means.tanh(), (softplus(variances) + 1e-3).sqrt(), validate_args=False)
        mixture = MixtureSameFamily(Categorical(logits=logits[..., 0], validate_args=False), Independent(gaussians, 1))
        densities = mixture.log_prob(normalize(self.items(futures.T.clamp(min=0)), dim=2)).T
        return -((densities * wanted).sum(1) / wanted.sum(1)).mean()
