import pytest
from pydantic import ValidationError

from rollbook.config import load_config
from rollbook.errors import RollbookError
from rollbook.search.settings import KEY_VARIABLE, SearchSettings


@pytest.mark.parametrize("url", ["https://me:hunter2@host.invalid", "https://host.invalid/?key=hunter2"])
def test_a_url_with_a_secret_is_refused_without_repeating_it(url):
    with pytest.raises(ValidationError, match="settings are logged") as direct:
        SearchSettings(backend="searxng", url=url)
    with pytest.raises(RollbookError, match="settings are logged") as from_a_run:
        load_config("azr-cpu", [f"search.url={url}"])
    assert "hunter2" not in f"{direct.value}{from_a_run.value}"


@pytest.mark.parametrize("url", ["host.invalid", "ftp://host.invalid", "http://host.invalid:port", "http://"])
def test_a_url_must_be_a_web_address(url):
    with pytest.raises(ValidationError, match="must look like"):
        SearchSettings(backend="searxng", url=url)


def test_the_key_does_not_travel_in_the_clear():
    with pytest.raises(ValidationError, match="https"):
        SearchSettings(backend="brave", url="http://host.invalid")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({}, "search.index"),
        ({"index": "no-such-folder"}, "not a search index"),
        ({"backend": "searxng"}, "search.url"),
        ({"backend": "brave"}, KEY_VARIABLE),
    ],
)
def test_check_names_what_is_missing(monkeypatch, fields, message):
    monkeypatch.delenv(KEY_VARIABLE, raising=False)
    with pytest.raises(RollbookError, match=message):
        SearchSettings(**fields).check()


def test_a_garbled_key_is_refused_without_repeating_it(monkeypatch):
    monkeypatch.setenv(KEY_VARIABLE, "hunter2\nmore")
    with pytest.raises(RollbookError) as caught:
        SearchSettings(backend="brave").check()
    assert "hunter2" not in str(caught.value)
