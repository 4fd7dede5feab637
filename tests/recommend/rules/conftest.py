import pytest

import distrec
from tests.recommend.customers.shop import QUICK
from tests.recommend.rules.shop import LOG, TABLE


@pytest.fixture(scope="session")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rules") / "run"
    distrec.fit(LOG, items=TABLE, settings=QUICK, out=folder)
    return folder


@pytest.fixture(scope="session")
def model(run):
    return distrec.load(run)


@pytest.fixture(scope="session", params=["atem", "item-knn"])
def plain(request):
    """With no second stage, an item's score does not depend on which others may be listed."""
    return distrec.fit(LOG, items=TABLE, model=request.param, epochs=1)
