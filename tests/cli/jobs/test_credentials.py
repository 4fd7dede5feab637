"""Keys that a user writes into a URI reach no message and no file."""

import pytest

import distrec
from distrec.runtime.location import Location
from tests.planted import item_vectors, two_taste_log
from tests.s3 import KEY, SECRET


@pytest.fixture
def uri(bucket):
    return lambda path: f"{bucket.replace('//', f'//{KEY}:{SECRET}@')}/{path}?region=us-east-1"


def test_no_file_of_a_run_holds_them(uri, quick_cli, capfd):
    frames = {"log": two_taste_log(100), "vectors": item_vectors(), "names": item_vectors().select("item", name="item")}
    for name, frame in frames.items():
        with Location.parse(uri(f"{name}.parquet")).create() as file:
            frame.write_parquet(file)
    settings = {"train.second_stage": False, "model.hidden": 8, "model.window": 4}
    given = {"epochs": 1, "vectors": uri("vectors.parquet"), "settings": settings, "verbose": True}
    distrec.fit(uri("log.parquet"), out=uri("first"), **given)
    distrec.fit(uri("log.parquet"), out=uri("second"), warm_start=uri("first"), **given)
    output = capfd.readouterr().out
    output += quick_cli("evaluate", uri("second"), "--items", uri("names.parquet"), "--set=evaluate.baselines=").stdout
    assert "s3://" in output and SECRET not in output
    everything = Location.parse(uri("first")).parent
    files = [everything.at(info.path) for info in everything.children(recursive=True) if info.is_file]
    assert len(files) > 20 and [str(file) for file in files if SECRET.encode() in file.open().read()] == []


@pytest.mark.parametrize(
    "command",
    [
        "prepare {missing} --out {out}",
        "prepare {glob} --out {out}",
        "prepare {log} --out {no_bucket}",
        "prepare {log} --out {malformed}",
        "prepare {log} --out {out} --config {missing}",
        "prepare {log} --out {out} --set {missing}",
        "prepare {log} --out {out} --set train.epochs={missing}",
        "train {log} --out {out} --warm-start {missing}",
        "train {log} --out {out} --model mdn --vectors {missing}",
        "score {run} --out {out} --allow {empty}",
        "score {run} --out {out} --queries {empty}",
        "score {missing} --out {out}",
        "evaluate {run} {missing}",
        "compare {run} {missing}",
        "publish {missing} --to {out}",
    ],
)
def test_no_error_repeats_them(uri, quick_cli, capfd, planted_csv, planted_run, tmp_path, command):
    Location.parse(uri("empty.txt")).write_text("")
    places = {"missing": uri("missing.csv"), "glob": uri("*.csv"), "empty": uri("empty.txt"), "out": tmp_path / "out"}
    places |= {"no_bucket": uri("run").replace("@bucket", "@no"), "malformed": f"{uri('run')}&unknown=1"}
    try:
        done = quick_cli(*command.format(log=planted_csv, run=planted_run, **places).split(), status=2)
        output = done.stdout + done.stderr
    except SystemExit:  # from argparse
        output = capfd.readouterr().err
    assert "distrec" in output and SECRET not in output
