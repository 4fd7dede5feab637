import pytest

from distrec import InputError
from distrec.workflows.config import Config, parse_assignments


def test_later_sources_win_and_text_takes_its_settings_type(tmp_path):
    file = tmp_path / "job.toml"
    file.write_bytes(b'\xef\xbb\xbf[train]\r\nepochs = 3\r\nseed = 4\r\n[model]\r\nname = "tem"\r\ndecay = 0.5\r\n')
    given = parse_assignments(["train.epochs=7", "score.keep_seen=true", "log.item_col=007", 'log.user_col="a=b"'])
    config = Config.read(str(file), given)
    assert (config.train.epochs, config.train.seed, config.score.keep_seen) == (7, 4, True)
    assert (config.log.item_col, config.log.user_col) == ("007", "a=b")
    name, _, settings = config.model()
    assert (name, settings.decay) == ("tem", 0.5)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"train.epoch": 1}, "Unknown setting train.epoch. Did you mean train.epochs?"),
        ({"epochs": 1}, "Did you mean train.epochs?"),
        ({"train.workers": 1}, "Did you mean cluster.workers?"),
        ({"trian": {"seed": 1}}, "Did you mean train.seed?"),
        ({"model.name": "ATEM2"}, "Did you mean atem?"),
        ({"train.epochs": "0"}, "train.epochs cannot be '0'. Input should be greater than or equal to 1"),
        ({"train.learning_rate": "nan"}, "train.learning_rate cannot be 'nan'"),
        ({"train.epochs": True}, "train.epochs cannot be true"),
        ({"score.per": "shop"}, "'user' or 'item'"),
        ({"model.dim": "wide"}, "model.dim cannot be 'wide'"),
        ({"model.decay": 1}, "model.decay is not a setting of atem"),
    ],
)
def test_a_wrong_setting_is_named_with_its_cure(given, message):
    with pytest.raises(InputError) as error:
        Config.read(overrides=given).model()
    assert message in str(error.value)


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_any_line_ending_gives_the_same_settings(tmp_path, newline):
    (tmp_path / "job.toml").write_text('# Ours\n[job]\nout = "café"\n[train]\nepochs = "3"', newline=newline)
    config = Config.read(str(tmp_path / "job.toml"))
    assert (config.job.out, config.train.epochs) == ("café", 3)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "Cannot read"),
        (b"[train\n", "line 1"),
        ("a=1".encode("utf-16"), "UTF-8"),
        pytest.param(b"item,basket\n" * 100_000, "longer than 1,000,000", id="a log"),
        ("[train]\nseed =\xa01".encode(), r"line 2, column 7.*'seed =.xa01'"),
        (b"out = runs", "not valid TOML.*'out = runs'"),
    ],
)
def test_an_unreadable_config_file_is_named(tmp_path, content, message):
    if content:
        (tmp_path / "job.toml").write_bytes(content)
    with pytest.raises(InputError, match=message) as error:
        Config.read(str(tmp_path / "job.toml"))
    assert "job.toml" in str(error.value)


def test_a_config_file_can_name_the_log_and_the_folder_and_the_command_line_wins(quick_cli, planted_csv, tmp_path):
    (config := tmp_path / "job.toml").write_text(f"[job]\nlogs = '{planted_csv}'\nout = '{tmp_path / 'a'}'\n")
    quick_cli("prepare", "--config", config, "--out", tmp_path / "b")
    assert [(tmp_path / name / "prepared").exists() for name in "ab"] == [False, True]
    quick_cli("prepare", "--config", config)
    assert (tmp_path / "a" / "prepared").exists()
    assert "job.logs" in quick_cli("run", "--out", tmp_path / "c", status=2).stderr
    assert "--out" in quick_cli("run", planted_csv, status=2).stderr
