"""A replica's routes with no Ray, set up as `distrec serve` does."""

from fastapi.testclient import TestClient

from distrec.runtime.console import Console
from distrec.runtime.location import Location
from distrec.runtime.store import Snapshot, Store
from distrec.serving.server.app import build_app
from distrec.serving.server.live import LiveModel
from distrec.workflows import serve
from distrec.workflows.config import Config


class Replica(TestClient):
    def __init__(self, source, is_one_machine=True, **settings):
        config = Config.read(overrides={key.replace("__", "."): str(value) for key, value in settings.items()})
        job = serve._job(Location.parse(source), config, console := Console.for_library(False))
        self.model = LiveModel(serve._with_places(job, config.serve, is_one_machine, console))
        super().__init__(build_app(self.model, self._answer))

    async def _answer(self, body):
        return self.model.answer([body])[0]

    def tell(self, *events):
        return self.post("/events", json={"events": events})

    def listed(self, path=None, **body):
        response = self.get(path) if path else self.post("/recommend", json=body)
        assert response.status_code == 200, response.text
        return [entry["item"] for entry in response.json()["items"]]

    def health(self):
        self.model.refresh()
        return self.get("/health").json()


def publish(run, store):
    return Store.open(Location.parse(store)).add(Snapshot.of(Location.parse(run)), keep=2)
