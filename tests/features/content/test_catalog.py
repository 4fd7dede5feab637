"""A catalog whose columns give away the planted groups, some of whose items are never sold."""

import json
from datetime import datetime

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from safetensors.numpy import save_file
from tokenizers import Tokenizer, models, pre_tokenizers

import distrec
from distrec.data.reading.catalog import open_items, read_items
from distrec.data.reading.log import LogSettings
from distrec.features.content.content import Content
from tests.planted import group_of, item
from tests.recommend.test_context_lists import GROUPS, QUERIES, SIZE, grouped_log

SOLD = [item(group, number) for group in range(GROUPS) for number in range(SIZE)]
UNSOLD = [item(group, 50) for group in range(GROUPS)]
LATER = [item(group, 60) for group in range(GROUPS)]
SMALL = {"model.dim": 32, "data.ranker_share": 0.1, "train.batch_size": 256}


def catalog(ids, telling="title"):
    rng, groups = np.random.default_rng(0), np.array([group_of(each) for each in ids])
    directions = np.random.default_rng(1).normal(size=(GROUPS, 24))
    columns = {
        "title": [f"Fine kind{group} of make {rng.integers(9)}, no. {place}" for place, group in enumerate(groups)],
        "category": [f"c{group}" for group in groups],
        "tags": [[f"a{group % 7}", f"b{group // 7}"] for group in groups],
        "vector": (directions[groups] + rng.normal(0, 0.1, (len(ids), 24))).tolist(),
    }
    return pl.DataFrame({"item": ids, telling: columns[telling], "price": rng.integers(100, 999, len(ids)) / 100})


def share_right(model, new):
    firsts = model.recommend(QUERIES, k=1, allow=new)
    return np.mean([group_of(listed) == query for query, listed in firsts["query", "item"].rows()])


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("catalog") / "run"
    distrec.fit(grouped_log(), items=catalog(SOLD[1:] + UNSOLD), settings=SMALL, out=folder)
    return folder


@pytest.mark.parametrize(
    ("key", "model", "telling"),
    [("basket", "atem", "category"), ("basket", "atem-mix", "vector"), ("user", "mdn", "tags")],
)
def test_every_model_finds_a_new_item_by_any_kind_of_column(key, model, telling):
    settings = SMALL | {"train.second_stage": False}
    settings |= (
        {"model.hidden": 32, "train.batch_size": 128, "model.window": 4, "vectors.epochs": 5} if model == "mdn" else {}
    )
    fitted = distrec.fit(
        grouped_log(key), model=model, items=catalog(SOLD + UNSOLD, telling), settings=settings, epochs=5
    )
    assert share_right(fitted, UNSOLD) > 0.9
    after_new = fitted.recommend([[each] for each in UNSOLD], k=3)
    assert np.mean([group_of(listed) == query for query, listed in after_new["query", "item"].rows()]) > 0.8


def test_an_item_with_no_events_is_listed_only_where_it_is_allowed(run):
    model = distrec.load(run)
    assert set(model.recommend(QUERIES[:1], k=1000, keep_seen=True)["item"]) == set(SOLD)
    assert set(model.recommend([[]], k=1000)["item"]) == set(SOLD)
    assert share_right(model, UNSOLD) > 0.95
    assert set(model.recommend(QUERIES[:1], k=9, allow=[UNSOLD[3], SOLD[9]])["item"]) == {UNSOLD[3], SOLD[9]}


def test_a_newer_catalog_joins_with_no_retraining(run, quick_cli, ray_address, tmp_path):
    newer = catalog(SOLD + UNSOLD + LATER)
    model = distrec.load(run, items=newer)
    assert share_right(model, LATER) > 0.95
    assert_frame_equal(model.recommend(QUERIES, 5), distrec.load(run).recommend(QUERIES, 5), abs_tol=1e-2)
    newer.write_csv(tmp_path / "newer.csv")
    (tmp_path / "allow.txt").write_text("\n".join(LATER))
    flags = "--items", tmp_path / "newer.csv", "--allow", tmp_path / "allow.txt", "--address", ray_address
    quick_cli("score", run, "-k", 1, "--out", tmp_path / "lists", *flags)
    lists = pl.read_parquet(tmp_path / "lists/*.parquet").filter(pl.col("query").is_in(SOLD[1:]))
    assert np.mean([group_of(query) == group_of(listed) for query, listed in lists["query", "item"].rows()]) > 0.95
    with pytest.raises(distrec.InputError, match="no column 'title'"):
        distrec.load(run, items=newer.drop("title"))


def test_what_does_not_match_is_counted(run):
    notes = " ".join(json.loads((run / "catalog/manifest.json").read_text())["notes"])
    assert "1 of the log's items have no row in the catalog, such as 'g0-00'" in notes
    assert f"{GROUPS} items have no events" in notes


def test_the_report_sets_new_items_beside_a_content_baseline(quick_cli, tmp_path):
    log = grouped_log().with_columns(time=pl.col("basket") + 10**9)
    is_late = (pl.col("basket") > 2850) & (pl.int_range(pl.len()) % 4 == 3)
    log = log.with_columns(item=pl.when(is_late).then(pl.col("item").str.replace("-.*", "-50")).otherwise("item"))
    distrec.fit(log, items=catalog(SOLD + UNSOLD), settings=SMALL, out=tmp_path)
    quick_cli("evaluate", tmp_path, "--set", "evaluate.baselines=", "--set", "evaluate.k=1")
    found = json.loads((tmp_path / "metrics.json").read_text())["new_items"]
    assert found["cases"] == 149
    assert min(found["metrics"][name]["recall@1"] for name in ("atem-mix", "tf-idf")) > 0.9
    page = (tmp_path / "report.html").read_text()
    assert "tf-idf" in page
    assert "Fine kind" in page


def test_a_setting_picks_the_columns_or_none():
    log, table = grouped_log(rows=300), catalog(SOLD + UNSOLD)
    plain, unused = (
        distrec.fit(log, epochs=1, **more) for more in ({}, {"items": table, "settings": {"catalog.features": "none"}})
    )
    assert_frame_equal(plain.recommend(QUERIES), unused.recommend(QUERIES))
    with pytest.raises(distrec.InputError, match="Did you mean title"):
        distrec.fit(log, items=table, settings={"catalog.features": "titel"})
    with pytest.raises(distrec.InputError, match="names none of the log's items"):
        distrec.fit(log, items=catalog(LATER))


def typed_table():
    numbers = np.arange(60)
    return pl.DataFrame(
        {
            "item": [f"{n:03}" for n in numbers],
            "name": [f"Crème no. {n}, large" for n in numbers],
            "名称": [f"红茶{chr(0x4E00 + n)}" for n in numbers],
            "brand": [None if n == 3 else f"Brand {n % 5}" for n in numbers],
            "aisle_id": numbers % 4,
            "genres": [["a", "b", "c"][: 1 + n % 3] for n in numbers],
            "price": [None if n == 5 else 0.25 + n * n for n in numbers],
            "in_stock": numbers % 2 == 0,
            "embedding": [[0.5, n / 7, -1.0] for n in numbers],
            "ean": [str(4006381333931 + 17 * n) for n in numbers],
            "url": [f"/products/{n}" for n in numbers],
            "row": numbers,
            "shop": "ours",
        }
    )


@pytest.mark.parametrize("form", ["parquet", "jsonl", "csv", "european csv", "xlsx"])
def test_kinds_are_worked_out_however_the_table_was_saved(form, tmp_path):
    table, file = typed_table(), tmp_path / f"items.{form.split()[-1]}"
    flat = table.with_columns(
        pl.col("genres").list.join("|"), embedding=pl.Series(map(str, table["embedding"].to_list()))
    )
    {
        "parquet": table.write_parquet,
        "jsonl": table.write_ndjson,
        "csv": flat.write_csv,
        "european csv": lambda to: flat.write_csv(
            to, separator=";", decimal_comma=True, include_bom=True, line_terminator="\r\n"
        ),
        "xlsx": flat.write_excel,
    }[form](file)
    found = read_items(open_items(str(file), LogSettings(), tmp_path), LogSettings())
    kinds = "text text category category tags number category vector id id id constant"
    assert found.kinds == dict(zip(table.columns[1:], kinds.split(), strict=True))
    columns = "item", "name", "brand", "genres", "price", "in_stock", "embedding"
    assert_frame_equal(found.rows.select(columns), table.select(columns), check_dtypes=False)


def test_vectors_that_pandas_saved_as_numpy_prints_them_are_vectors(tmp_path):
    vectors = np.random.default_rng(0).normal(size=(30, 40)).astype(np.float32)
    vectors[1], vectors[2, 0] = np.arange(40), 1e-7  # printed as 1. and, with all its row, as 1.0e-07
    table = pl.DataFrame({"item": range(30), "embedding": vectors.tolist()}).to_pandas()
    table.to_csv(tmp_path / "items.csv", index=False)
    found = read_items(open_items(str(tmp_path / "items.csv"), LogSettings(), tmp_path), LogSettings())
    assert found.kinds == {"embedding": "vector"}
    np.testing.assert_allclose(found.rows["embedding"].to_list(), vectors, atol=1e-6)


def test_a_setting_names_a_columns_kind(tmp_path):
    """As amounts, 56 aisles share 16 ranges."""
    table = pl.DataFrame({"item": SOLD + UNSOLD, "Aisle": [group_of(each) for each in SOLD + UNSOLD], "note": "a b"})

    def fit(kinds, **others):
        settings = SMALL | {"train.second_stage": False, "catalog.kinds": kinds, "catalog.features": "aisle"}
        return distrec.fit(grouped_log(), items=table, settings=settings, epochs=5, **others)

    assert share_right(fit(None), UNSOLD) < 0.6 < 0.9 < share_right(fit("aisle=category", out=tmp_path), UNSOLD)
    for kinds, message in {
        "aisle": "Write it as in",
        "aisle=word": "category, tags, text, number or vector",
        "aisel=category": "Did you mean Aisle",
        "note=number": "holds no number",
        "aisle=vector": "holds no vector",
    }.items():
        with pytest.raises(distrec.InputError, match=message):
            fit(kinds)
    with pytest.raises(distrec.InputError, match="--overwrite"):
        fit("aisle=text", out=tmp_path)


def test_a_log_can_be_its_own_catalog_and_uneven_vectors_cannot(tmp_path):
    log = grouped_log(rows=500).with_columns(kind=pl.col("item").str.head(2))
    found = read_items(open_items(log, LogSettings(), tmp_path), LogSettings())
    assert (found.kinds, len(found.rows)) == ({"kind": "category"}, log["item"].n_unique())
    assert "basket differ within most items' rows" in found.notes[1]
    with pytest.raises(distrec.InputError, match="vectors of 31 and of 32 numbers"):
        read_items(
            open_items(pl.DataFrame({"item": [1, 2], "v": [[0.5] * 31, [0.5] * 32]}), LogSettings(), tmp_path),
            LogSettings(),
        )


def test_neighbours_have_the_largest_tf_idf_cosines():
    rng = np.random.default_rng(0)
    holds = rng.random((80, 30)) < 0.2
    tags = [[f"t{tag}" for tag in row.nonzero()[0]] for row in holds]
    content = Content.of(pl.DataFrame({"item": SOLD[:80], "tags": tags}), {"tags": "tags"})
    weights = holds * np.log(81 / holds.sum(0))
    weights /= np.linalg.norm(weights, axis=1, keepdims=True).clip(min=1e-9)
    squares = (weights @ weights.T) ** 2 * (1 - np.eye(80))
    np.testing.assert_allclose(np.sort(content.neighbours.toarray())[:, -32:], np.sort(squares)[:, -32:], rtol=1e-3)
    np.testing.assert_allclose(content.vectors @ content.vectors.T, weights @ weights.T, atol=1e-3)


def test_a_warm_start_goes_on_from_a_model_with_a_catalog(tmp_path):
    log, settings = (
        grouped_log(rows=3600).with_columns(time=pl.col("basket") + 10**9),
        SMALL | {"train.second_stage": False},
    )
    distrec.fit(log.filter(pl.col("basket") < 3000), items=catalog(SOLD + UNSOLD), settings=settings, out=tmp_path)
    epochs, items = [], catalog(SOLD + UNSOLD + LATER)
    warm = distrec.fit(log, items=items, settings=settings, warm_start=tmp_path, on_epoch=epochs.append)
    assert epochs[0]["recall@20"] > 0.95 and len(epochs) <= 4
    assert share_right(warm, LATER) > 0.9


def encoder_knowing(synonyms, folder):
    """A saved SentenceTransformer. Its library would take seconds to import, only to write these files."""
    words, rng = ["?", *synonyms, *synonyms.values()], np.random.default_rng(0)
    tokenizer = Tokenizer(models.WordLevel({word: code for code, word in enumerate(words)}, unk_token="?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    meanings = np.vstack([np.zeros(16), *[rng.normal(size=(len(synonyms), 16))] * 2])
    vectors = meanings + rng.normal(0, 0.05, meanings.shape)
    folder.mkdir()
    tokenizer.save(str(folder / "tokenizer.json"))
    save_file({"embedding.weight": vectors.astype(np.float32)}, folder / "model.safetensors")
    module = {"idx": 0, "name": "0", "path": "", "type": "sentence_transformers.models.StaticEmbedding"}
    (folder / "modules.json").write_text(json.dumps([module]))
    return folder


def test_a_sentence_encoder_matches_titles_that_share_no_word(quick_cli, ray_address, tmp_path):
    """Only the encoder can know that a puppy goes with dogs."""
    words = {"dog": "puppy", "coffee": "espresso", "bicycle": "cycling", "piano": "keyboard"}
    words |= {"shirt": "blouse", "cat": "kitten", "ocean": "sea", "car": "automobile"}
    sold = [(item(group, number), word) for group, word in enumerate(words) for number in range(SIZE)]
    new = [(item(group, 50), word) for group, word in enumerate(words.values())]
    titles = [(id_, f"{word} supplies, size {id_[-2:]}") for id_, word in sold + new]
    pl.DataFrame(titles, ["item", "title"], orient="row").write_csv(tmp_path / "items.csv")
    grouped_log().filter(pl.col("item").is_in(dict(sold))).write_csv(tmp_path / "log.csv")
    flags = [f"--set=catalog.encoder={encoder_knowing(words, tmp_path / 'encoder')}", "--set=train.second_stage=false"]
    flags += [f"--items={tmp_path / 'items.csv'}", f"--out={tmp_path / 'run'}", f"--address={ray_address}"]
    assert "texts on 1 CPU worker" in quick_cli("train", tmp_path / "log.csv", *flags).stdout
    firsts = distrec.load(tmp_path / "run").recommend(QUERIES[: len(words)], k=1, allow=[id_ for id_, _ in new])
    assert sum(group_of(listed) == query for query, listed in firsts["query", "item"].rows()) >= 7  # 1 by chance


@pytest.mark.parametrize("spelling", ["%Y-%m-%d", "%d.%m.%Y", "%m/%d/%Y", "%d %b %Y"])
def test_a_spreadsheets_dates_spaces_digits_and_total_are_read_as_meant(spelling, tmp_path):
    days = [datetime(2024, 3, 1 + n) for n in range(30)]
    lines = [f"p{n},Brand\xa0{n % 2},{n * n + 1}\uff15,{day:{spelling}}" for n, day in enumerate(days)]
    (tmp_path / "items.csv").write_text("\n".join(["item,brand,price,added", *lines, "Total,,9,"]))
    found = read_items(open_items(str(tmp_path / "items.csv"), LogSettings(), tmp_path), LogSettings())
    assert found.rows.rows() == [(f"p{n}", f"Brand {n % 2}", 10 * n * n + 15, day) for n, day in enumerate(days)]
    assert found.kinds == {"brand": "category", "price": "number", "added": "number"} and "total" in found.notes[0]
    model = distrec.fit(
        pl.DataFrame({"basket": [1, 1, 2, 2], "item": ["p0", "p1", "p0", "p29"]}), model="popular", items=found.rows
    )
    assert model.recommend([["p0"]], where="added > '2024-03-20'")["item"].to_list() == ["p29"]


def test_dates_in_no_clear_order_are_not_guessed(tmp_path):
    table = pl.DataFrame({"item": range(6), "added": ["01/02/2024", "03/04/2024"] * 3})
    found = read_items(open_items(table, LogSettings(), tmp_path), LogSettings())
    assert found.kinds == {"added": "category"} and "seems to hold dates" in found.notes[0]


def test_a_small_catalog_that_makes_uneven_folds_gets_a_stage_for_new_items(tmp_path):
    sold = SOLD[: 8 * SIZE]
    log = grouped_log().filter(pl.col("item").is_in(sold))
    distrec.fit(log, items=catalog(sold + UNSOLD[:8]), settings=SMALL, epochs=1, out=tmp_path, final=False)
    assert (
        len(sold) % 5
        and "ndcg@20" in json.loads((tmp_path / "evaluated/manifest.json").read_text())["decisions"]["new items"]
    )


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        ([f"blue cotton shirt model{n // 3}" for n in range(60)], "text"),
        ([f"frozen ready meals {n % 4}" for n in range(60)], "category"),
        ([[7.5], [7.5, 8.0]] * 30, "tags"),
        ([[(n * place) % 7 for place in range(32)] for n in range(60)], "vector"),
    ],
)
def test_a_columns_kind_follows_from_its_values(values, kind, tmp_path):
    table = pl.DataFrame({"sku": [f"p{n}" for n in range(60)], "item": values, "item_name": "same"})
    settings = LogSettings(item_col="sku")
    assert list(read_items(open_items(table, settings, tmp_path), settings).kinds.values()) == [kind, "constant"]


def test_a_newer_catalog_that_does_not_fit_is_told_why(run, planted_run):
    with pytest.raises(distrec.InputError, match="holds lists, but is to be read as a number"):
        distrec.load(run, items=catalog(SOLD + LATER).with_columns(price=pl.concat_list("price")))
    rows = catalog(SOLD, "vector")
    with pytest.raises(distrec.InputError, match="vectors of 6 numbers, but the model learned from 24"):
        Content.of(rows, {"vector": "vector"}).with_rows(rows.with_columns(pl.col("vector").list.head(6)))
    with pytest.warns(UserWarning, match="no new item joins"):
        distrec.load(planted_run, items=catalog(SOLD + LATER))


def test_among_identical_new_items_the_one_that_will_sell_has_no_edge():
    groups, twins = 8, 200
    log = grouped_log().filter(pl.col("item").map_elements(group_of, pl.Int64) < groups).with_row_index("time")
    lasts = log.filter(pl.col("time") > pl.col("time").quantile(0.96)).unique("basket", keep="last")
    launches = lasts.with_columns(pl.col("item").str.replace("-.*", "-100"))
    ids = SOLD[: groups * SIZE] + [
        item(group, 100 + twin) for twin in reversed(range(twins)) for group in range(groups)
    ]
    items = catalog(ids, "category").drop("price")
    model = distrec.fit(pl.concat([log, launches]), items=items, settings=SMALL | {"evaluate.baselines": ""}, epochs=2)
    recalls = [each["recall@20"] for each in distrec.report(model).results["new_items"]["metrics"].values()]
    assert len(recalls) == 2 and max(recalls) < 0.5  # a tenth by chance
