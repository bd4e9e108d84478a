from pathlib import Path

import pytest

from fraudgate.errors import SettingsError
from fraudgate.settings import Settings, masked_names


def test_the_environment_beats_the_file_and_empty_means_unset(monkeypatch):
    Path(".env").write_text("C_FN=100\nC_FP=2\nC_REVIEW=\nOTHER_PROGRAM=1\nnot even a pair\n")
    monkeypatch.setenv("C_FN", "50")
    monkeypatch.setenv("C_FP", "")
    assert Settings.load().costs.as_variables() == {
        "C_FN": 50,
        "C_FP": 2,
        "C_FN_RATE": 0,
        "C_FP_RATE": 0,
        "C_REVIEW": None,
    }
    assert masked_names() == ["C_FN"]


def test_a_file_saved_on_windows_reads_the_same():
    Path(".env").write_bytes(b'\xef\xbb\xbfC_FN = "25" # note\r\nexport FRAUDGATE_API_KEYS=a$b, c\r\n')
    settings = Settings.load()
    assert settings.costs.false_negative == 25
    assert [key.get_secret_value() for key in settings.api_keys] == ["a$b", "c"]


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("C_FN=ten", "C_FN"),
        ("C_FN=1,5", "C_FN"),
        ("C_FN 100", "C_FN"),
        ("set C_FN=100", "C_FN"),
        ("$env:C_FN=100", "C_FN"),
        ("C_FP=nan", "C_FP"),
        ("C_FN_RATE=-1", "C_FN_RATE"),
        ("FRAUDGATE_LEGDER=off", "Did you mean FRAUDGATE_LEDGER"),
        ("FRAUDGATE_HOST=localhost", "serve --host"),
        ("FRAUDGATE_TIMEOUT=5", "not a setting. Correct"),
        ("FRAUDGATE_API_KEYS=,", "FRAUDGATE_API_KEYS"),
    ],
)
def test_a_bad_setting_is_refused_by_name(line, named):
    Path(".env").write_text(line)
    with pytest.raises(SettingsError, match=named):
        Settings.load()


@pytest.mark.parametrize(
    "line",
    [
        "FRAUDGATE_API_KEY=s3cret",
        "FRAUDGATE_API_KEYS:s3cret",
        "FRAUDGATE_API_KEYS:s3cret==",
        "FRAUDGATE_API_KEYS=s3cret-é",
        'FRAUDGATE_HASH_KEY="s3cret',
    ],
)
def test_no_secret_is_echoed(line):
    Path(".env").write_text(line, encoding="utf-8")
    with pytest.raises(SettingsError) as refusal:
        Settings.load()
    assert "s3cret" not in str(refusal.value).lower()


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("${SCORING_KEY}", "s3cret"),
        ("$SCORING_KEY", "s3cret"),
        ('"x-${SCORING_KEY}-${EARLIER}"', "x-s3cret-e"),
        ("${ABSENT:-${SCORING_KEY}}", "s3cret"),
        ("${EMPTY:-d}${EMPTY-not}${SCORING_KEY:+p}${ABSENT+not}", "dp"),
        ('"a\\$SCORING_KEY"', "a$SCORING_KEY"),
        ("a$$SCORING_KEY$", "a$SCORING_KEY$"),
        ("'${SCORING_KEY}'", "${SCORING_KEY}"),
    ],
)
def test_references_in_the_file_are_expanded_as_compose_does(monkeypatch, written, meant):
    monkeypatch.setenv("SCORING_KEY", "s3cret")
    Path(".env").write_text(f"EARLIER=e\nEMPTY=\nOTHER_PROGRAM=${{ABSENT}}\nFRAUDGATE_API_KEYS={written}\n")
    assert [key.get_secret_value() for key in Settings.load().api_keys] == [meant]


@pytest.mark.parametrize(
    "written",
    [
        "${S3CRET}",
        "$s3cret",
        "k,$S3CRET",
        "${S3CRET:?}",
        "${S3CRET",
        "${}",
        "${EMPTY}",
        "$(cat s3cret)",
        "`cat s3cret`",
        "{{s3cret}}",
        "%S3CRET%",
        "# s3cret",
    ],
)
def test_a_reference_that_gives_nothing_is_refused_and_never_becomes_the_key_or_no_key(written):
    Path(".env").write_text(f"EMPTY=\nFRAUDGATE_API_KEYS={written}\n")
    with pytest.raises(SettingsError, match="FRAUDGATE_API_KEYS") as refusal:
        Settings.load()
    assert "s3cret" not in str(refusal.value).lower()


@pytest.mark.parametrize("given", ["${SCORING_KEY}", "old,$SCORING_KEY", "$(SCORING_KEY)", "${HOME}/x.db"])
def test_a_reference_that_reaches_the_environment_unexpanded_is_refused(monkeypatch, given):
    monkeypatch.setenv("FRAUDGATE_API_KEYS", given)
    with pytest.raises(SettingsError, match="FRAUDGATE_API_KEYS holds a reference"):
        Settings.load()


def test_a_tilde_in_the_file_is_the_home_folder(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    Path(".env").write_text("FRAUDGATE_MODEL=~/store\nFRAUDGATE_SHADOW=~no-such-user/next\n")
    settings = Settings.load()
    assert (settings.model, settings.shadow) == (tmp_path / "store", Path("~no-such-user/next"))


def test_what_kubernetes_injects_is_ignored(monkeypatch):
    monkeypatch.setenv("FRAUDGATE_PORT_8000_TCP", "tcp://service:8000")
    monkeypatch.setenv("FRAUDGATE_SERVICE_HOST", "service")
    assert Settings.load() == Settings()
