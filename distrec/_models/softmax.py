"""Sampled softmax for any model in the scoring form."""

import torch
from torch import Tensor
from torch.nn.functional import softplus

from distrec._models.noise import Noise, in_blocks
from distrec._queries import Queries

_MASKED = -1e4  # finite, so that an instance whose noise is all masked has no NaN in its gradient


def sampled_softmax_loss(
    queries: Queries, targets: Tensor, target_vectors: Tensor, noise: Noise, noise_vectors: Tensor
) -> Tensor:
    """[instances, targets]: minus the log probability of each target among itself and its instance's noise items.

    Each logit is corrected by log(K · Q). A noise item that is one of the instance's targets is left out.
    targets: [instances, targets], with target_vectors [instances, targets, width]. noise_vectors: [blocks · K, width].
    """
    (blocks, _), count = noise.items.shape, len(queries)
    true = queries.scores(target_vectors) - noise.log_expected[targets]
    # One product a block, of all its instances' components with its noise items.
    directions = in_blocks(queries.vectors.flatten(1), blocks).view(blocks, -1, queries.vectors.shape[2])
    terms = directions @ noise_vectors.unflatten(0, noise.items.shape).mT  # a density's terms are too large for bf16
    hits = (in_blocks(targets, blocks)[..., None] == noise.items[:, None, None]).any(2)
    shifts = torch.where(hits, _MASKED, -noise.log_expected[noise.items][:, None])
    per_component = (terms.unflatten(1, (-1, queries.components)) + shifts[:, :, None]).logsumexp(3)
    false = (per_component.flatten(0, 1)[:count] + queries.offsets).logsumexp(1)
    return softplus(false[:, None] - true)
