"""An encoder, a decoder and an objective. Equation numbers are those of Wang and Cho's paper."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Literal, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, pad

from distrec.data.ragged import Ints, Ragged
from distrec.data.schema import EVENT, HISTORIES
from distrec.models.base import Space, Tensors, log_range, reasons
from distrec.models.batches import GAP, GAPS, Batches, Rows
from distrec.models.learned import Hyperparameters, LearnedModel
from distrec.models.mdn.decoders import DECODERS
from distrec.models.mdn.encoders import ENCODERS, SelfAttention
from distrec.models.mdn.mixture import density_features, log_density, mixture_parameters
from distrec.models.noise import Noise
from distrec.models.precision import has_fast_bf16
from distrec.models.queries import Queries
from distrec.models.softmax import sampled_softmax_loss
from distrec.models.windows import Batch, Histories, WindowBatches
from distrec.runtime.settings import setting

VECTORS, BIAS = "vectors", "bias"
_HIDDEN_WINDOWS = 0.15  # that are read with no types or gaps, since a query may have none


@dataclass(frozen=True)
class MdnSettings:
    encoder: Literal["cboi", "rnn", "rnn-att", "rnn-last", "self-attention"] = setting(
        "rnn-last", "How a history is read: `cboi`, `rnn`, `rnn-att`, `rnn-last` or `self-attention`."
    )
    decoder: Literal["ff", "rnn"] = setting("ff", "How the components are made: `ff` or `rnn`.")
    components: int = setting(2, "Gaussians in the mixture.", ge=1, le=64)
    objective: Literal["contrastive", "likelihood"] = setting("contrastive", "`likelihood` is the paper's Eq. 20.")
    dim: int = setting(100, "Length of CBOW's item vectors. Supplied vectors keep their own.", ge=1, le=4096)
    hidden: int = setting(128, "Width of the encoder.", ge=1, le=4096)
    window: int = setting(20, "How many of a history's latest events the model reads.", ge=1, le=1000)
    tune_vectors: bool | None = setting(None, "Train the item vectors too. Unset: only CBOW's, if `contrastive`.")
    noise_items: int = setting(256, "Noise items that each instance is told apart from.", ge=1, le=4096)
    noise_sharing: int = setting(256, "Instances that share one draw of noise items.", ge=1)
    half_life: float = setting(
        0.0, "An event's weight halves with each such share of the log after it. 0: never.", ge=0, le=100
    )
    dropout: float = setting(0.2, "For `self-attention`.", ge=0, lt=1)
    time_gaps: bool | None = setting(None, "Read the time between events. Unset: with `self-attention`, given times.")
    event_types: int = setting(0, "How many types of event it reads. The log decides.", ge=0)

    def for_log(self, event_types: int, has_times: bool) -> Self:
        wanted = self.encoder == "self-attention" if self.time_gaps is None else self.time_gaps
        return replace(self, event_types=event_types, time_gaps=wanted and has_times)

    def fitted_to(self, dim: int, learned_here: bool, longest_past: int | None = None) -> Self:
        """With what the item vectors and the protocol decide.

        Supplied vectors stay as they are by default, so that a new item's vector means what the others' do.
        """
        tune = learned_here and self.objective == "contrastive" if self.tune_vectors is None else self.tune_vectors
        return replace(self, dim=dim, tune_vectors=tune, window=min(self.window, longest_past or self.window))


class Mdn(LearnedModel):
    Settings = MdnSettings
    settings: MdnSettings
    reads, stops_on, needs_vectors, usual_batch_size = HISTORIES, "f1", True, 1024
    content_gain = 1.0
    space: ClassVar[Space] = {
        "model.encoder": ["rnn-last", "self-attention"],
        "model.components": [1, 2, 4],
        "model.hidden": [64, 128, 256],
        "model.window": [10, 20, 50],
        "model.half_life": [0.0, 0.1, 0.5],
        "train.learning_rate": log_range(0.001, 0.02),
    }

    def __init__(self, settings: MdnSettings) -> None:
        super().__init__(settings)
        self.contrastive = settings.objective == "contrastive"
        self.frozen = set() if settings.tune_vectors else {VECTORS}
        self.encoder = ENCODERS[settings.encoder](settings.dim, settings.hidden)
        self.decoder = DECODERS[settings.decoder](
            self.encoder.width, settings.hidden, settings.components, settings.dim
        )
        if self.contrastive:
            self.log_temperature = nn.Parameter(torch.zeros(()))
        # Row zero, for an unknown type or gap, is trained on the events whose own are hidden.
        rows = {EVENT: settings.event_types and settings.event_types + 1, GAP: GAPS * bool(settings.time_gaps)}
        self.of_events = nn.ParameterDict(
            {name: torch.zeros(count, settings.dim) for name, count in rows.items() if count}
        )

    @property
    def half_life(self) -> float | None:
        return self.settings.half_life

    @classmethod
    def wants_second_stage(cls, settings: Any) -> bool:
        return settings.objective == "contrastive"

    def new_tables(self, counts: Tensor, vectors: Tensor | None) -> Tensors:
        assert vectors is not None
        if not self.contrastive:
            return {VECTORS: vectors.clone()}
        # An item with no events starts as a typical one. Until it has events, nothing moves its bias.
        bias = counts.float().log()
        return {VECTORS: vectors.clone(), BIAS: bias.where(counts > 0, bias[counts > 0].mean())[:, None]}

    def add_items(self, vectors: Tensor) -> None:
        new_rows = {VECTORS: vectors}
        if self.contrastive:
            new_rows[BIAS] = self.tables[BIAS].mean().expand(len(vectors), 1)
        self.tables = {name: torch.cat([table, new_rows[name]]) for name, table in self.tables.items()}

    @classmethod
    def hyperparameters(cls, instances: int, items: int) -> Hyperparameters:
        # Some six million instances in all. A small log overfits sooner, but a tiny one needs its share of steps.
        epochs = round(max(min(6_000_000 / instances, 30), min(50_000 / instances, 100), 2))
        batch_size = cls.batch_size(instances)
        return Hyperparameters(epochs, 1, batch_size, learning_rate=0.006, optimizer="adam", validation_cases=5000)

    def batches(self, rows: Rows, count: int, size: int, generator: torch.Generator) -> Batches:
        share, settings = self.encoder.looks_only_back, self.settings
        return WindowBatches(rows, count, generator, settings.window, share, settings.noise_sharing)

    @property
    def noise_items(self) -> int:
        return self.settings.noise_items if self.contrastive else 0

    def lookups(self, batch: Batch, noise: Noise) -> Tensors:
        scored = torch.cat([batch.futures.flatten(-2), noise.items.flatten(-2)], -1)
        read = batch.histories.items.flatten(-2)
        return {VECTORS: torch.cat([read, scored], -1)} | ({BIAS: scored} if self.contrastive else {})

    def forward(self, batch: Batch, noise: Noise, rows: Tensors, log_expected: Tensor) -> Tensor:
        sizes = [batch.futures.numel(), noise.items.numel()]
        read, scored = rows[VECTORS].split([batch.histories.items.numel(), sum(sizes)])
        queries, _ = self._decode(normalize(read).unflatten(0, batch.histories.items.shape), batch.histories, noise)
        futures, others = self.scoring_side(rows | {VECTORS: scored}).split(sizes)
        futures = futures.unflatten(0, batch.futures.shape)
        if self.contrastive:
            losses = sampled_softmax_loss(queries, batch.futures, futures, noise.items, others, log_expected)
        else:
            losses = -queries.scores(futures)
        return (losses * batch.weights).sum()  # Eq. 20

    @torch.no_grad()
    def queries(self, contexts: Ragged) -> Queries:
        histories = Histories.whole(self.device, contexts.last(self.settings.window))
        return self._decode(normalize(self.tables[VECTORS][histories.items], dim=2), histories)[0]

    def embeddings(self) -> Tensor:
        return normalize(self.tables[VECTORS])

    def scoring_side(self, rows: Tensors) -> Tensor:
        features = density_features(normalize(rows[VECTORS]))
        return torch.cat([features, rows[BIAS]], 1) if self.contrastive else features

    def explain(self, context: Ints, items: Ints) -> dict[str, Any]:
        """Each item's strongest component, that component's share of its score, and what the component read.

        With no attention, an event's weight is how strongly the component's score for the item depends on it.
        """
        histories = Histories.whole(
            self.device, Ragged.from_lengths(context, [len(context)]).last(self.settings.window)
        )
        listed = {name: table[items] for name, table in self.tables.items()}
        with torch.enable_grad():
            read = normalize(self.tables[VECTORS][histories.items], dim=2).requires_grad_()
            queries, attentions = self._decode(read, histories)
            terms = queries.terms(self.scoring_side(listed))[0]
            shares, components = terms.detach().softmax(0).max(0)
            weights = torch.empty(len(items), len(read))
            for place, component in enumerate(components.tolist()):
                if (attention := attentions[component]) is not None:
                    weights[place] = attention[0].detach()
                else:
                    (gradient,) = torch.autograd.grad(terms[component, place], read, retain_graph=True)
                    weights[place] = normalize(gradient[:, 0].norm(dim=1), p=1, dim=0)
        behind = {"component": (components + 1)[:, None].numpy(), "share": shares[:, None].numpy()}
        return reasons(histories.items[:, 0].numpy(), weights.numpy(), **behind)

    def _decode(
        self, vectors: Tensor, histories: Histories, noise: Noise | None = None
    ) -> tuple[Queries, list[Tensor | None]]:
        # A unit vector's entries are far smaller than the first weights of a layer expect.
        vectors = vectors * math.sqrt(self.settings.dim) / 2
        for stream, (name, table) in enumerate(self.of_events.items(), 10):
            codes = histories.columns.get(name, torch.zeros_like(histories.items)).long()
            codes = (
                codes
                if noise is None
                else codes * (noise.dropout(torch.ones_like(codes[0]), _HIDDEN_WINDOWS, stream) > 0)
            )
            vectors = (
                vectors + (codes[..., None] == torch.arange(len(table), device=codes.device)).to(table.dtype) @ table
            )
        encode: Any = self.encoder
        if noise and self.settings.dropout and isinstance(self.encoder, SelfAttention):
            encode = partial(
                encode, dropout=lambda values, stream: noise.dropout(values, self.settings.dropout, stream)
            )
        # Lists are made in float32, so that they do not depend on the device or on their batch.
        reduced = self.training and has_fast_bf16(vectors.device)
        with torch.autocast(vectors.device.type, torch.bfloat16, enabled=reduced, cache_enabled=False):
            raw, attentions = self.decoder(encode(vectors, histories))
        density = log_density(*mixture_parameters(raw.float()))
        if not self.contrastive:
            return density, attentions
        # The temperature goes inside the logsumexp, or the scoring form would not hold. The last column meets the bias.
        temperature = self.log_temperature.exp()
        return Queries(pad(temperature * density.vectors, (0, 1), value=1.0), temperature * density.offsets), attentions
