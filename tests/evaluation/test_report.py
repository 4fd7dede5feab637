import base64
import json
import os
import re
import shutil
import subprocess
import sys
import threading
from dataclasses import dataclass, field
from functools import partial
from html.parser import HTMLParser
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from xml.etree import ElementTree

import polars as pl
import pytest

import distrec
from distrec.cli import demo as _demo
from distrec.cli.arguments import command_line
from distrec.cli.commands import execute
from distrec.data.prepared import Prepared
from distrec.data.reading.names import ItemNames, read_names
from distrec.data.shards import read_all
from distrec.evaluation.cases import Cases
from distrec.evaluation.report.examples import examples
from distrec.evaluation.report.page import render_page
from distrec.models.registry import MODELS
from distrec.recommend.bundle import Bundle, bundle_manifest
from distrec.recommend.recommender import Recommender
from distrec.runtime.errors import InputError
from distrec.runtime.location import Location
from distrec.workflows.config import Config
from tests.planted import basket_log, two_taste_log
from tests.servers import program

HOSTILE_NAME = "<script>document.title='ran'</script>"
HOSTILE_ID = '"><img src=/x onerror=f()>'
NO_NAMES = ItemNames({}, [])


@dataclass
class Element:
    tag: str
    attributes: dict
    text: str = ""
    inside: list = field(default_factory=list)

    def all(self, tag, **attributes):
        return [each for each in self.inside if each.tag == tag and attributes.items() <= each.attributes.items()]

    def section(self, id_):
        return next(iter(self.all("section", id=id_)), None)

    @property
    def words(self):
        return " ".join(self.text.split())


class Parser(HTMLParser):
    def __init__(self):
        super().__init__()
        self.open = [Element("", {})]

    def handle_starttag(self, tag, attributes):
        element = Element(tag, dict(attributes))
        for outer in self.open:
            outer.inside.append(element)
        if tag not in ("meta", "link", "img"):
            self.open.append(element)

    def handle_endtag(self, tag):
        assert self.open.pop().tag == tag

    def handle_data(self, data):
        for element in self.open:
            element.text += data


def parse(html):
    parser = Parser()
    parser.feed(html)
    return parser.open[0]


def command(*arguments):
    """In this process, which saves importing torch again."""
    execute(command_line().parse_args(list(map(str, arguments))))


def report_of(run, *options):
    command("evaluate", run, "--set", "evaluate.baselines=", *options)
    return parse((run / "report.html").read_text())


def examples_of(run, k=20, keep_seen=False):
    folder = Location.parse(run)
    prepared, bundle = Prepared.open(folder / "prepared"), Bundle.load(bundle_manifest(folder / "evaluated"))
    cases = Cases.of(read_all(prepared.shards("test")))
    return examples(bundle, cases, prepared.full_vocabulary(), k, keep_seen), Recommender(bundle)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Every id is hostile, and so is every name."""
    folder = tmp_path_factory.mktemp("report")
    log = basket_log().with_columns(pl.col("item") + HOSTILE_ID)
    log.select(pl.col("item").unique(), name=pl.lit(HOSTILE_NAME)).write_csv(folder / "items.csv")
    distrec.fit(log, model="atem", out=folder, epochs=2, settings={"model.dim": 16, "customers.cuts": 3})
    command("evaluate", folder, "--items", folder / "items.csv", "--set", "evaluate.baselines=item-knn")
    return folder


@pytest.fixture
def results(run):
    return json.loads((run / "metrics.json").read_text())


@pytest.fixture(scope="module")
def chromium():
    return program("chromium", "chromium-browser")


# The report runs no script, so a page beside it looks at what the browser made of it.
OBSERVER = """<!doctype html><link rel="icon" href="data:,"><pre></pre>
<iframe src="report.html" width="360" onload="
  const page = this.contentDocument;
  const probe = Object.assign(page.createElement('script'), {text: 'document.title = `unguarded`'});
  const seen = {
    scripts: page.scripts.length,
    images: [...page.images].map(image => image.naturalWidth),
    requests: this.contentWindow.performance.getEntriesByType('resource').map(entry => entry.name),
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    text: page.body.innerText,
  };
  page.body.append(probe);
  document.querySelector('pre').textContent = JSON.stringify({...seen, title: page.title});
"></iframe>"""


def test_in_a_browser_names_and_ids_stay_text_and_the_page_needs_nothing_else(run, chromium, tmp_path):
    shutil.copy(run / "report.html", tmp_path)
    (tmp_path / "observer.html").write_text(OBSERVER)
    asked = []

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            asked.append(self.path)

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        flags = [
            *("--headless", "--no-sandbox", "--disable-gpu", "--disable-dev-shm-usage", "--dump-dom"),
            *("--disable-background-networking", "--disable-component-update", "--no-proxy-server"),
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            f"--user-data-dir={tmp_path / 'profile'}",
        ]
        address = f"http://127.0.0.1:{server.server_port}/observer.html"
        done = subprocess.run([chromium, *flags, address], capture_output=True, text=True, timeout=120)
        server.shutdown()
    assert done.returncode == 0, done.stderr
    seen = json.loads(parse(done.stdout).all("pre")[0].text)
    assert HOSTILE_NAME in seen["text"]
    assert HOSTILE_ID in seen["text"]
    assert (seen["scripts"], seen["title"]) == (0, "atem: distrec report")
    assert [width > 0 for width in seen["images"]] == [True] * 7
    assert (seen["requests"], asked) == ([], ["/observer.html", "/report.html"])
    assert seen["overflow"] == 0  # at a phone's width


def test_the_page_links_to_nothing_and_every_chart_has_words(run):
    html = (run / "report.html").read_text()
    page = parse(html)
    links = [value for each in page.inside for name, value in each.attributes.items() if name in ("src", "href")]
    assert {link[:5] for link in links} == {"data:"}
    assert not re.search(r"url\(|@import", html)
    assert all(re.search(r"\d\.\d{4}", image.attributes["alt"]) for image in page.all("img"))
    assert b"distrec evaluate" in html.encode()[:256]


def test_the_verdict_comes_first_and_the_table_holds_every_ranker_with_its_interval(run, results):
    page = parse((run / "report.html").read_text())
    assert page.all("header")[0].attributes["class"] == results["standing"]
    assert page.all("h1")[0].text == results["verdict"]
    *rows, gap = page.section("accuracy").all("tr")[1:]
    assert [row.all("th")[0].words for row in rows] == ["atem", "item-knn", "popular"]
    for row in rows:
        name = row.all("th")[0].words
        low, high = results["intervals"][name]["recall@20"]
        assert row.all("td")[0].words == f"{results['metrics'][name]['recall@20']:.4f}{low:.4f} to {high:.4f}"
    assert gap.all("td")[1].words == "{value:+.4f}{low:+.4f} to {high:+.4f}".format(
        **results["difference"]["recall@10"]
    )
    assert results["seen"] in page.section("log").words


def test_variants_notes_warnings_caveats_and_dropped_rows_are_shown(results):
    variant = r"atem $\nope$ <b>, first stage"
    for table in (results, *(each for slices in results["slices"].values() for each in slices)):
        for key in ("metrics", "intervals"):
            table[key][variant] = table[key]["popular"]
    results["baselines"]["item-knn"]["caveat"] = "It read half."
    results |= {"notes": ["Two stages."], "warnings": ["It may leak."], "skipped": {"ease": "Skipped ease."}}
    page = parse(render_page(results | {"dropped": {"have no item": 1234}}, [], NO_NAMES))
    accuracy = page.section("accuracy")
    assert [cell.words for cell in accuracy.all("th", scope="row")[:3]] == ["atem", variant, "item-knn"]
    chart = ElementTree.fromstring(base64.b64decode(accuracy.all("img")[0].attributes["src"].partition(",")[2]))
    assert variant in chart.itertext()
    assert "Two stages." in accuracy.words
    assert page.all("main")[0].words.startswith("Warning. It may leak.")
    assert "have no item1,234" in page.section("log").words
    assert all(text in page.section("settings").words for text in ("dim=16", "shrink=", "It read half.", "Skipped"))


def test_another_process_writes_the_same_bytes_and_nothing_at_home(run, tmp_path):
    copy, home = shutil.copytree(run, tmp_path / "run"), tmp_path / "home"
    (copy / "report.html").unlink()
    home.mkdir()
    (tmp_path / "matplotlibrc").write_text("text.usetex: True\naxes.facecolor: red\n")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("XDG_", "MPL"))}
    environment |= {"HOME": str(home), "MATPLOTLIBRC": str(tmp_path / "matplotlibrc")}
    arguments = ["evaluate", str(copy), "--items", str(copy / "items.csv"), "--set", "evaluate.baselines=item-knn"]
    program = (
        "import sys, tensorboardX, distrec.cli.commands; assert 'matplotlib' not in sys.modules;"
        f"assert distrec.cli.main.main({arguments}) == 0; assert 'matplotlib.pyplot' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", f"import distrec.cli.main; {program}"], env=environment, check=True)
    assert (copy / "report.html").read_bytes() == (run / "report.html").read_bytes()
    assert list(home.iterdir()) == []


def test_examples_are_the_evaluated_models_own_lists_and_attention(run):
    shown, model = examples_of(run)
    assert len({tuple(example.context) for example in shown}) == 6
    for example in shown:
        context, (truth,) = [given.item for given in example.context], example.truths
        listed, reasons = model.recommend([context], k=20)["item"].to_list(), model.explain(context, k=1)
        assert truth.item not in context
        assert truth.rank == (listed.index(truth.item) + 1 if truth.item in listed else None)
        assert [row.item for row in example.listed] == [i for n, i in enumerate(listed) if n < 5 or i == truth.item]
        assert [row.item for row in example.listed if row.hit] == [truth.item] * (truth.item in listed)
        because, part = reasons.sort("contribution")["because", "contribution"].row(-1)
        assert example.listed[0].reasons[0] == (because, pytest.approx(part, rel=1e-4))
        if len(context) > 1:
            weights = {given.item: given.weight for given in example.context}
            assert weights == pytest.approx(dict(reasons["because", "weight"].rows()), rel=1e-4)


def test_the_cases_shown_do_not_depend_on_how_the_model_did(run):
    long, short = ([example.truths[0] for example in examples_of(run, k)[0]] for k in (96, 1))
    assert [truth.item for truth in long] == [truth.item for truth in short]
    assert all(truth.rank for truth in long)
    assert not all(truth.rank for truth in short)


def test_a_further_column_of_reasons_stands_beside_its_item(run, results, monkeypatch):
    explain = Recommender.explain
    further = {"first_rank": pl.col("rank") + 100, "row_number": pl.int_range(pl.len())}
    monkeypatch.setattr(Recommender, "explain", lambda *given, **how: explain(*given, **how).with_columns(**further))
    shown = [example for example in examples_of(run)[0] if len(example.context) > 1]
    second = parse(render_page(results, shown, NO_NAMES)).all("li", value="2")[0].words
    assert "first rank 102" in second
    assert "row number" not in second


def test_with_keep_seen_the_examples_list_and_explain_seen_items(tmp_path):
    distrec.fit(two_taste_log(100), model="recent", out=tmp_path)
    for example in examples_of(tmp_path, keep_seen=True)[0]:
        newest = example.context[0].item
        assert (example.listed[0].item, example.listed[0].reasons) == (newest, [(newest, 1.0)])


@pytest.mark.parametrize("name", MODELS)
def test_every_model_has_examples(name, results, tmp_path):
    settings = {"vectors.epochs": 1} if MODELS[name].needs_vectors else {}
    distrec.fit(basket_log(150), model=name, epochs=1, out=tmp_path, settings=settings)
    page = parse(render_page(results | {"metrics": {}, "history": []}, examples_of(tmp_path)[0], NO_NAMES))
    assert [len(listed.all("li")) >= 5 for listed in page.all("ol")] == [True] * 6


def test_a_case_of_new_items_gets_the_popular_list(tmp_path):
    log = basket_log(200).drop("user")
    late = [(f"late{n}", sold, log["time"].max()) for n in range(12) for sold in ("new-a", "new-b")]
    distrec.fit(pl.concat([log, pl.DataFrame(late, schema=log.schema, orient="row")]), epochs=1, out=tmp_path)
    new = [example for example in examples_of(tmp_path)[0] if not example.truths[0].known]
    assert new
    assert not any(given.known for example in new for given in example.context)
    assert not any(row.from_model or row.reasons for example in new for row in example.listed)


def test_a_long_history_is_cut_short_and_its_list_names_mixture_components(tmp_path):
    settings = {"model.hidden": 8, "model.dim": 8, "model.window": 4, "vectors.epochs": 1, "data.future": 2}
    log = two_taste_log(users=6, events=600).with_columns(time=pl.from_epoch(pl.int_range(pl.len()).over("user")))
    distrec.fit(log, model="mdn", epochs=1, out=tmp_path, settings=settings)
    first = report_of(tmp_path, "--keep-seen").all("article")[0]
    assert len(first.all("ul", **{"class": "context"})[0].all("li")) == 7
    assert "and 18 more" in first.words
    assert re.search(r"component \d share [01]\.\d\d", first.all("li", value="1")[0].words)


def test_a_baseline_has_no_learning_curves_and_popularity_no_rival(tmp_path):
    distrec.fit(basket_log(300), model="popular", out=tmp_path)
    page = report_of(tmp_path, "--set", "evaluate.k=7")
    assert page.section("learning") is None
    assert [cell.words for cell in page.section("accuracy").all("th", scope="row")] == ["popular"]
    assert "coverage@7" in page.section("beyond").words
    assert "by popularity" in page.section("examples").words


def test_an_empty_test_slice_still_gets_its_curve_and_its_log(tmp_path):
    distrec.fit(pl.DataFrame({"basket": 1, "item": ["a", "b"]}), epochs=1, out=tmp_path)
    page = report_of(tmp_path)
    assert "The test slice is empty" in page.all("h1")[0].text
    assert [section.attributes["id"] for section in page.all("section")] == ["learning", "log", "settings"]


def test_names_that_fit_no_item_are_refused_before_training(planted_csv, tmp_path):
    (tmp_path / "items.csv").write_text("item,name\nunsold,Tea\n")
    whole_job = ["run", planted_csv, "--out", tmp_path / "run", "--model", "popular"]
    with pytest.raises(InputError, match="names none of the log's items"):
        command(*whole_job, "--items", tmp_path / "items.csv")
    with pytest.raises(InputError, match="Give one with --items"):
        command(*whole_job, "--set", "evaluate.name_col=title")
    assert not (tmp_path / "run" / "final").exists()


def test_the_demos_settings_name_its_products(tmp_path):
    config = Config.read(overrides=_demo.settings())
    names = read_names(config.evaluate.items, config.evaluate.name_col, config.log, pl.Series([26190]), tmp_path)
    assert names.by_id == {"26190": "FRUIT - SHELF STABLE / APPLE SAUCE / 50 OZ"}


@pytest.mark.parametrize(("given", "kind"), [({}, "next"), ({"score.per": "item"}, None)])
def test_the_demo_lists_next_baskets_unless_told_otherwise(given, kind):
    assert _demo.with_lists(Config.read(overrides=_demo.settings() | given)).score.kind == kind
