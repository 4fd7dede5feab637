"""Learning the customer ranker from several cuts of the log, each with the baskets that came next."""

import math
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from distrec.data.prepared import Prepared
from distrec.data.ragged import MISSING, Ragged
from distrec.evaluation.backtest import Backtest, CustomerCases
from distrec.evaluation.metrics import Hits, held
from distrec.features.content.content import Content
from distrec.models.next_basket import NextBasketTrainer
from distrec.recommend.bundle import Bundle
from distrec.recommend.customers.features import FEATURES, LEARNED, Offers
from distrec.recommend.customers.model import CandidateSources, CustomerRanker
from distrec.recommend.customers.network import PurchaseNetwork
from distrec.recommend.customers.profiles import Profiles
from distrec.recommend.customers.shop import ShopStatistics
from distrec.recommend.pipeline import Pipeline
from distrec.retrieval.search import Gpus
from distrec.runtime.threads import in_threads, torch_threads
from distrec.training.progress import Report
from distrec.training.ranks import ProcessGroup
from distrec.training.settings import CustomerSettings, TrainSettings
from distrec.training.validation import K

_MOST_CUTS, _CUTS_OF_A_LARGE_LOG, _LARGE_LOG = 8, 4, 5_000_000  # events
_WINDOW = 2  # periods after a cut, in which a next basket counts
_CUSTOMERS_A_CUT, _AT_ONCE, _COMPARED_CUSTOMERS = 3000, 250, 600
_KEPT_NEGATIVES = 0.25
_SHIFT = -math.log(_KEPT_NEGATIVES)
_FEWEST_PURCHASES, _FEWEST_CUSTOMERS = 200, 30


class Examples(NamedTuple):
    inputs: Tensor  # [pairs of customer and item, inputs]
    bought: Tensor
    weights: Tensor
    features: list[str]  # of each input


class CustomerTrainer:
    """Every member of the team calls `fit`, and builds a share of each cut's examples."""

    def __init__(
        self,
        prepared: Prepared,
        settings: CustomerSettings,
        seed: int,
        device: torch.device,
        team: ProcessGroup,
        report: Report,
        content: Content | None = None,
    ) -> None:
        assert prepared.timeline
        self._prepared, self._seed, self._device, self._team, self._report = prepared, seed, device, team, report
        self.timeline, self._items = prepared.timeline, prepared.manifest["items"]["all"]
        self._settings, of_model = settings, (settings.dim, settings.epochs, settings.repeat_weight)
        self._model = NextBasketTrainer(self._items, self.timeline.period, seed, device, *of_model)
        hashes = content.categories[: self._items] if content else np.zeros((self._items, 0), dtype=np.int64)
        keys = np.append(-1, np.where(hashes < 0, -1, hashes * hashes.shape[1] + np.arange(hashes.shape[1])))
        self._categories = np.unique(keys, return_inverse=True)[1][1:].reshape(hashes.shape)
        lacking = {"event types": not prepared.event_types, "categories": not hashes.size}
        self._features = [name for name in FEATURES if not lacking.get(name)]
        self.record: dict[str, Any] = {}

    def fit(self) -> CustomerRanker:
        """As of the validation cut."""
        timeline, is_large = self.timeline, self._prepared.manifest["purchases"]["events"] > _LARGE_LOG
        most = self._settings.cuts or (_CUTS_OF_A_LARGE_LOG if is_large else _MOST_CUTS)
        cuts, examples = timeline.training_cuts(most), list[Examples]()
        self._report(f"  Learning customers' lists from {len(cuts)} cuts of the log.")
        for cut in cuts:
            examples += self._examples(self.shop_at(cut), min(cut + _WINDOW * timeline.period, timeline.validation))
        shop = self.shop_at(timeline.validation)
        held_out = self._examples(shop, timeline.test)
        networks = () if self._team.rank else self._networks(shop, examples, held_out)
        self.record["cuts"] = len(cuts)
        return CustomerRanker(shop, *self._team.broadcast(networks))

    def _fitted(self, data: Examples, inputs: int) -> PurchaseNetwork:
        examples = data.inputs[:, :inputs], data.bought, data.weights
        return PurchaseNetwork.fit(*examples, _SHIFT, self._settings.weight_decay, self._seed).cpu()

    def shop_at(self, cut: int) -> ShopStatistics:
        """Call it for later and later cuts."""
        histories = self._prepared.histories(cut)
        sample = histories.sample()
        with torch_threads(1):  # the model's steps are too small to share
            model = self._model.learn(sample, cut)
        return ShopStatistics.count(histories, sample, self._items, model, self._categories)

    def _examples(self, shop: ShopStatistics, until: int) -> list[Examples]:
        cases = Backtest.of(self._prepared, shop.cut, until, _CUSTOMERS_A_CUT, held_out_only=False).cases("next")
        sources = CandidateSources(shop, shop.sales["totals"][:, 0] > 0, uses_model=True)
        blocks = list(enumerate(cases.blocks(_AT_ONCE)))
        label = partial(
            _labelled,
            shop,
            sources,
            self._features,
            np.square(cases.truths.lengths).sum() / len(cases.truths.values) if blocks else 1,
            self._settings.size_power,
            self._seed,
        )
        return self._team.gather(in_threads(label, self._team.share(blocks)))

    def _networks(self, shop: ShopStatistics, examples: list[Examples], held_out: list[Examples]) -> Any:
        """The ranker's fields. It reads the next-basket model only where that helps on the validation slice."""
        counted = [name for name in self._features if name != LEARNED]
        self.record["purchases"] = sum(int(each.bought.sum()) for each in examples)
        if self.record["purchases"] < _FEWEST_PURCHASES:
            nobody = Profiles(shop, self._prepared.histories(shop.cut).sample().take(np.zeros(0, dtype=np.int64)))
            inputs, _ = Offers(nobody, np.zeros(0, dtype=np.int64), np.zeros((0, 1), dtype=np.int64)).inputs(counted)
            return counted, PurchaseNetwork(inputs.shape[2]).requires_grad_(False)
        data = _joined(examples, self._device)
        widths = len(data.features), data.features.index(LEARNED)  # its inputs come last
        both, counting = in_threads(partial(self._fitted, data), widths)
        if held_out:
            test = _joined(held_out, torch.device("cpu"))
            logits = both(test.inputs.float()), counting(test.inputs[:, : widths[1]].float())
            losses = [binary_cross_entropy_with_logits(z + _SHIFT, test.bought.float(), test.weights) for z in logits]
            self.record["log_loss"] = {"with the model": float(losses[0]), "counting only": float(losses[1])}
            if losses[0] > losses[1]:
                return counted, counting
        return self._features, both, counting


def _labelled(
    shop: ShopStatistics,
    sources: CandidateSources,
    features: list[str],
    usual_size: float,
    size_power: float,
    seed: int,
    block: tuple[int, CustomerCases],
) -> Examples:
    number, cases = block
    profiles = Profiles(shop, cases.requests.history_of_each())
    items = sources(profiles, cases.requests)
    is_kept = held(items, cases.truths) | (np.random.default_rng([seed, number]).random(items.shape) < _KEPT_NEGATIVES)
    kept = Ragged.without(MISSING, np.where(is_kept, items, MISSING))
    inputs, names = Offers(profiles, np.arange(len(kept)), kept.padded(0, kept.lengths.max(initial=1))).inputs(features)
    bought = cases.truths.contains(kept.rows, kept.values)
    # Recall counts an item of a small basket for more. The others weigh what the customer's purchases do on average,
    # so that the odds stay true.
    habits = profiles.habits
    usual = (habits.by_customer(habits.basket_sizes**-size_power) + 3 * usual_size**-size_power) / (
        habits.bought.items.lengths + 3
    )
    weights = np.where(bought, cases.truths.lengths[kept.rows] ** -size_power, usual[kept.rows]).astype(np.float32)
    rows = torch.from_numpy(inputs[kept.rows, kept.positions]).half()
    return Examples(rows, torch.from_numpy(bought), torch.from_numpy(weights), names)


def _joined(parts: list[Examples], device: torch.device) -> Examples:
    *columns, features = zip(*parts, strict=True)
    inputs, bought, weights = (torch.cat(each).to(device) for each in columns)
    return Examples(inputs, bought, weights / weights.mean(), features[0])


def wants_customer_ranker(prepared: Prepared, settings: TrainSettings, model_wants_second_stage: bool) -> bool:
    choices = settings.customers, settings.second_stage, model_wants_second_stage
    can = prepared.timeline and prepared.manifest["purchases"]["later_events"]
    return bool(can) and next(each for each in choices if each is not None)


def customers_buy_baskets(prepared: Prepared) -> bool:
    return prepared.manifest["purchases"]["events"] >= 1.5 * prepared.manifest["purchases"]["baskets"]


def is_worth_keeping(
    ranker: CustomerRanker, evaluated: Bundle, prepared: Prepared, gpus: Gpus, most_cases: int
) -> dict[str, Any]:
    """Sets its lists beside the model's own, on the validation slice. Where customers buy baskets, doubt favours it."""
    assert prepared.timeline
    replay = Backtest.of(prepared, ranker.shop.cut, prepared.timeline.test, min(most_cases // 10, _COMPARED_CUSTOMERS))
    has_baskets, alone = customers_buy_baskets(prepared), Pipeline(evaluated, gpus=gpus)
    if len(replay) < _FEWEST_CUSTOMERS:
        source = "the customer ranker" if has_baskets else "the model"
        return {"kept": has_baskets, "sentence": f"Customers' lists come from {source}: too few came back to compare."}
    codes, merits = evaluated.vocabulary.codes_of(prepared.full_vocabulary()), np.zeros((2, len(replay)))
    rivals = (alone.variant(replace(evaluated, customer_ranker=ranker), 0), np.arange(len(codes))), (alone, codes)
    for kind in ("next", "new"):
        for totals, (lister, history_codes) in zip(merits, rivals, strict=True):
            if len(cases := replay.cases(kind).recoded(codes, history_codes)):
                lists = lister.top_k(cases.requests, K, kind)[0].items
                totals[replay.has_truths(kind)] += Hits(lists, cases.truths).ndcg(K) / 2
    gains, (ours, theirs) = merits[0] - merits[1], merits.mean(1).round(9).tolist()
    kept = bool(gains.mean() >= -2 * has_baskets * gains.std() / math.sqrt(len(gains)))
    sentence = (
        f"The customer ranker was {'kept' if kept else 'dropped'}: on the validation slice, customers' lists have "
        f"ndcg@{K} {ours:.4f} with it and {theirs:.4f} from the model alone."
    )
    return {"kept": kept, f"ndcg@{K}": {"with": ours, "without": theirs}, "sentence": sentence}
