"""What a replica answers by: each customer's arm, the published lists, live events, and the record of impressions."""

import secrets
import time
from collections import Counter, defaultdict
from typing import Any

from distrec.data.query import customers_kind
from distrec.data.recent.events import Given
from distrec.data.schema import ARM, ITEM, RANK, SCORE
from distrec.recommend.lists import NO_HISTORIES
from distrec.recommend.side_inputs import Say
from distrec.retrieval.search import Gpus
from distrec.runtime.errors import InputError
from distrec.serving.events.live import LiveEvents
from distrec.serving.impressions import Impressions, Shown
from distrec.serving.server.body import Question, RequestBody, RerankBody
from distrec.serving.server.following import Follower, ServingJob
from distrec.serving.server.responder import Json, Responder

__all__ = ["LiveModel", "ServingJob"]


class LiveModel:
    def __init__(self, job: ServingJob, gpus: Gpus = (), say: Say | None = None) -> None:
        self.events = LiveEvents(job.events) if job.events else None
        self.impressions = Impressions(job.impressions, job.source) if job.impressions else None
        self._usual = Follower(job, gpus, self.events, say)
        self._split = job.experiment.split if job.experiment else None
        self._arms = {
            name: Follower(job.arms[name], gpus, self.events, say, arm, self._usual)
            for name, arm in (job.experiment.arms if job.experiment else {}).items()
        }
        if self._split and not all(each.responder.bundle.customers for each in self._followers):
            raise InputError(NO_HISTORIES)
        self._counts = Counter(requests=0, batches=0)

    def answer(self, bodies: list[Question]) -> list[Json | InputError]:
        self._counts.update(requests=len(bodies), batches=1)
        if not self._split:
            return self._usual.responder.answer(bodies)
        rows_of, answers = defaultdict(list), dict[int, Json | InputError]()
        for row, arm in enumerate(self._split.arms_of(self._spelled(body.user) for body in bodies)):
            rows_of[arm].append(row)
        for arm, rows in rows_of.items():
            responder, own = self._responder_of(arm), [bodies[row] for row in rows]
            found = responder.answer(own) if arm not in self._split.without_lists else map(self._without_list, own)
            for row, each in zip(rows, found, strict=True):
                answers[row] = each if isinstance(each, InputError) else each | {ARM: arm}
        return [answers[row] for row in range(len(bodies))]

    def published(self, user: str, store: str | None = None) -> Json:
        """A list is made on the spot for a customer who has only events or attributes, or whose arm was not scored."""
        if not (lists := self._usual.lists):
            raise LookupError("The live run has no lists per user. POST /recommend with a user makes one.")
        missing, split = LookupError(f"There is no list for the user {user[:60]!r}."), self._split or lists.split
        if (name := self._spelled(user)) is None:
            raise missing
        arm = split.arms_of([name])[0] if split else None
        responder = self._responder_of(arm)
        answer: Json = {"items": [], "list": lists.kind, **responder.identity} | ({ARM: arm} if split else {})
        if split and arm in split.without_lists:
            return answer
        has_events = bool(self.events and self.events.of_users([name]))
        was_scored = split == lists.split or (lists.split is None and arm not in self._arms)
        answer["list"] = kind = (responder.settings.kind if arm in self._arms else None) or lists.kind
        if was_scored and (rows := lists[name]) is not None:
            return answer | {"items": responder.sifted(rows, name, store, customers_kind(kind) if has_events else None)}
        has_attributes = self._usual.responder.has_attributes(name)
        if not was_scored or ((has_events or has_attributes) and split == self._split):
            k = responder.settings.k if arm in self._arms else lists.k
            if isinstance(
                made := responder.answer([RequestBody(user=name, list=kind, k=k, store=store)])[0], InputError
            ):
                raise made
            if made["known_user"] or has_attributes:
                return answer | {"items": made["items"]}
        raise missing

    def take(self, given: list[Given]) -> Json:
        """Returns once they are durable."""
        if not (recent := self._usual.responder.bundle.recent):
            raise InputError(NO_HISTORIES)
        if not self.events:
            raise InputError("This server takes no events. On several machines, start it with --events redis://HOST.")
        self.events.add(events := recent.reader.read(given))
        return {"accepted": len(events), "skipped": len(given) - len(events)}

    def shown(self, answer: Json, user: str | int | None, **lists: list[Json]) -> Json:
        """The answer with its `request_id`. Its `lists` are recorded under their names."""
        id_ = secrets.token_hex(16)
        if self.impressions:
            facts = id_, time.time_ns() // 1000, self._spelled(user), answer.get(ARM), answer["run"]
            for route, entries in lists.items():
                self.impressions.record(Shown(*facts, route, [entry[ITEM] for entry in entries]))
        return answer | {"request_id": id_}

    @property
    def vector_bytes(self) -> int:
        return sum(each.responder.bundle.vector_bytes for each in self._followers)

    @property
    def has_vectors(self) -> bool:
        return self._usual.responder.bundle.vector_bytes > 0

    @property
    def published_experiment(self) -> str | None:
        return self._usual.lists.split.name if self._usual.lists and self._usual.lists.split else None

    def health(self) -> Json:
        responder, health = self._usual.responder, dict[str, Any](self._counts)
        health["events"] = self.events and ("down" if self.events.problem else "ok")
        health["experiment"] = self._split and self._split.name
        health["impressions_lost"] = self.impressions and self.impressions.lost
        return {**responder.identity, "rules": responder.bars, "problem": self.problem, **health}

    @property
    def problem(self) -> str | None:
        problems = [problem for each in self._followers for problem in each.problems.values()]
        problems += [each.problem for each in (self.events, self.impressions) if each]
        return " ".join(filter(None, dict.fromkeys(problems))) or None

    def refresh(self, retries_model: bool = True) -> None:
        for each in self._followers:
            each.refresh(retries_model)
        versions = [recent for each in self._followers if (recent := each.responder.bundle.recent)]
        if self.events and versions:
            self.events.tend(versions)

    @property
    def _followers(self) -> list[Follower]:
        return [self._usual, *self._arms.values()]

    def _responder_of(self, arm: str | None) -> Responder:
        return self._arms.get(arm or "", self._usual).responder

    def _spelled(self, user: str | int | None) -> str | None:
        recent = self._usual.responder.bundle.recent
        return recent.reader.users([user])[0] if recent else None if user is None else str(user)

    def _without_list(self, body: Question) -> Json | InputError:
        """A page keeps its caller's order, less what the rules keep out."""
        if not isinstance(body, RerankBody):
            return {"items": [], "unknown": [], **self._usual.responder.identity}
        if isinstance(page := self._usual.responder.answer([body])[0], InputError):
            return page
        kept = {entry[ITEM] for entry in page["items"]}
        items = enumerate((item for item in dict.fromkeys(body.items) if item in kept), 1)
        return page | {"items": [{RANK: rank, ITEM: item, SCORE: None} for rank, item in items]}
