"""Each recipe in jobs/, on a small file in the form in which its log is distributed."""

import tempfile
from datetime import date, timedelta

import pytest

import distrec
from distrec.data.schema import SLICES
from distrec.data.shards import read_all
from distrec.recommend.bundle import bundle_manifest
from distrec.runtime.console import Console
from distrec.runtime.location import Location
from distrec.workflows.config import Config
from distrec.workflows.prepare import prepare
from distrec.workflows.run import open_run
from tests import ROOT

JOBS = ROOT / "jobs"
BIG5_HEADER = "日期;會員卡號;年齡;區域;商品子類;商品編號;數量;成本;售價\r\n".encode("big5")
MERGED_HEADER = (
    '\ufeff"TRANSACTION_DT","CUSTOMER_ID","AGE_GROUP","PIN_CODE","PRODUCT_SUBCLASS","PRODUCT_ID",'
    '"AMOUNT","ASSET","SALES_PRICE"\r\n'
)


def write(folder, name, lines, header=b""):
    (folder / name).write_bytes(header + "".join(lines).encode())
    return str(folder / name)


def prepared_by(recipe, folder, *files):
    config = Config.read(str(JOBS / f"{recipe}.toml"))
    with open_run(tempfile.mkdtemp(dir=folder), config, Console.for_library(False)) as run:
        return prepare(run, list(files))


def slices_of(prepared):
    ids = prepared.full_vocabulary().ids.to_list()
    rows = {name: read_all(prepared.shards(name)).items.to_lists() for name in SLICES}
    return {name: sorted([ids[code] for code in row] for row in rows[name]) for name in SLICES}


def sizes(slices):
    return [len(slices[name]) for name in SLICES]


def all_rows(slices):
    return sorted(row for rows in slices.values() for row in rows)


def clicks(folder):
    """Ten sessions of 16 clicks on 7 items, and one that is too short. The rows run backwards in time."""
    lines = [
        f"{session},2014-04-07T10:51:09.{n:03}Z,{214500000 + (session + n) % 7},{['0', 'S', '12'][n % 3]}\n"
        for session in range(11)
        for n in reversed(range(16 if session < 10 else 14))
    ]
    return write(folder, "yoochoose-clicks.dat", lines)


def purchases(folder):
    """Five users buy two items and click a third on each of four days. Only the last two days are recent."""
    header = b"user_id,item_id,cat_id,seller_id,brand_id,time_stamp,action_type\n"
    lines = [
        f"{user},{10 * number + item},833,2882,,{day.zfill(4) if item else day},{2 if item < 2 else 0}\n"
        for user in range(5)
        for number, day in enumerate(["511", "1012", "1013", "1111"], 1)
        for item in range(3)
    ]
    return write(folder, "user_log_format1.csv", lines, header)


def test_tafeng_reads_the_monthly_files_and_the_merged_one_alike(tmp_path):
    days = [date(2000, 11, 1) + timedelta(days) for days in range(120)]
    rows = [(day, "0004685", item) for day in days for item in ("0034", f"471{day.day % 3}", f"rare{day.day}")]
    months = [
        write(
            tmp_path,
            f"D{month:02}",
            [
                f"{day} 00:00:00;{customer}  ;D ;E ;110411;{item:<13};3;51;57\r\n"
                for day, customer, item in rows
                if day.month == month
            ],
            BIG5_HEADER,
        )
        for month in (11, 12, 1, 2)
    ]
    lines = [
        f'"{day.month}/{day.day}/{day.year}","{customer}","45-49","115","110411","{item}","3","51","57"\r\n'
        for day, customer, item in rows
    ]
    slices = slices_of(prepared_by("tafeng", tmp_path, *months))
    assert all_rows(slices) == sorted(["0034", f"471{day.day % 3}"] for day in days)
    assert sizes(slices) == [108, 0, 6, 6]
    merged = write(tmp_path, "merged.csv", lines, MERGED_HEADER.encode())
    assert slices_of(prepared_by("tafeng", tmp_path, merged)) == slices


def test_ijcai15_tests_on_the_last_months_purchases(tmp_path):
    slices = slices_of(prepared_by("ijcai15", tmp_path, purchases(tmp_path)))
    assert all_rows(slices) == [[f"{day}0", f"{day}1"] for day in range(1, 5) for _ in range(5)]
    assert sizes(slices) == [17, 0, 1, 2]
    assert {row[0] for row in slices["validation"] + slices["test"]} <= {"30", "40"}


@pytest.mark.parametrize(
    "spell", [lambda n: 1112486000 + n, lambda n: f"2005-04-02 23:53:{n:02}"], ids=["epoch", "ISO"]
)
def test_movielens20m_keeps_the_last_15_good_ratings_as_10_and_5(tmp_path, spell):
    lines = [
        f"{user},{100 * user + n},{3.5 if n == 17 else 4.0 + n % 2},{spell(n // 2)}\n"
        for user in range(11)
        for n in range(20 if user < 10 else 14)
    ]
    prepared = prepared_by(
        "movielens20m", tmp_path, write(tmp_path, "r.csv", lines, b"userId,movieId,rating,timestamp\n")
    )
    slices = slices_of(prepared)
    assert all_rows(slices) == sorted([str(100 * user + n) for n in range(4, 20) if n != 17] for user in range(10))
    assert sizes(slices) == [8, 0, 1, 1]
    assert read_all(prepared.shards("test")).instances().to_lists() == [[10]]


def test_recsys15_keeps_the_last_15_clicks_as_13_and_2_repeats_included(tmp_path):
    prepared = prepared_by("recsys15", tmp_path, clicks(tmp_path))
    expected = [[str(214500000 + (session + n) % 7) for n in range(1, 16)] for session in range(10)]
    assert all_rows(slices_of(prepared)) == sorted(expected)
    assert read_all(prepared.shards("test")).instances().to_lists() == [[13]]
    config = Config.read(str(JOBS / "recsys15.toml"))
    assert config.train.keep_seen
    assert config.score.keep_seen


@pytest.mark.parametrize(
    ("recipe", "name", "expected"),
    [
        *(
            (recipe, "atem", {"dim": dim, "item_bias": False, "noise_items": 8, "noise_sharing": 1})
            for recipe, dim in (("tafeng", 40), ("ijcai15", 128))
        ),
        *(
            (recipe, "mdn", {"encoder": "rnn-att", "decoder": "rnn", "objective": "likelihood", "hidden": 256})
            for recipe in ("movielens20m", "recsys15")
        ),
    ],
)
def test_a_recipe_holds_its_papers_model(recipe, name, expected):
    chosen, _, settings = Config.read(str(JOBS / f"{recipe}.toml")).model()
    assert (chosen, {key: getattr(settings, key) for key in expected}) == (name, expected)


@pytest.mark.parametrize(
    ("recipe", "log", "small"),
    [("ijcai15", purchases, {}), ("recsys15", clicks, {"model.hidden": 8, "vectors.epochs": 1})],
)
def test_a_recipe_trains_and_claims_no_cutoff(tmp_path, recipe, log, small):
    settings = {**Config.read(str(JOBS / f"{recipe}.toml")).given, "model.dim": 4, "train.final_epochs": 1, **small}
    distrec.fit(log(tmp_path), settings=settings, epochs=1, out=tmp_path / "run")
    evaluated = bundle_manifest(Location.parse(tmp_path / "run" / "evaluated"))
    assert (evaluated["slices"], evaluated["cutoff"]) == (["train"], None)
