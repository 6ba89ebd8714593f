import pytest

from rollbook.errors import RollbookError
from rollbook.preference.folder import HEAD, MANIFEST, new_folder
from rollbook.preference.settings import PreferenceSettings


def test_a_folder_appears_whole_or_not_at_all(tmp_path):
    out = tmp_path / "rm"
    with pytest.raises(KeyboardInterrupt), new_folder(out) as staged:
        (staged / "half").touch()
        raise KeyboardInterrupt
    assert not list(tmp_path.iterdir())
    with new_folder(out) as staged:
        (staged / "whole").touch(mode=0o600)
        assert not out.exists()
    assert sorted(tmp_path.rglob("*")) == [out, out / "whole"]
    assert (out / "whole").stat().st_mode & 0o777 == out.stat().st_mode & 0o666


def test_nothing_is_overwritten_or_lost(tmp_path):
    out = tmp_path / "rm"
    with pytest.raises(RollbookError, match="The model is in"), new_folder(out) as staged:
        (staged / "ours").touch()
        out.mkdir()
        (out / "theirs").touch()
    assert (staged / "ours").exists()
    with pytest.raises(RollbookError, match="already exists"), new_folder(out):
        pass
    assert list(out.iterdir()) == [out / "theirs"]


@pytest.mark.parametrize(
    ("manifest", "problem"),
    [(None, "train-rm"), ('{"format_version": 2}', "has format 2"), ("{", "cannot read")],
)
def test_a_folder_that_cannot_be_read_is_refused(tmp_path, manifest, problem):
    if manifest:
        (tmp_path / MANIFEST).write_text(manifest)
        (tmp_path / HEAD).touch()
    with pytest.raises(RollbookError, match=problem):
        PreferenceSettings(model=str(tmp_path)).pinned()


def test_a_model_must_be_named():
    with pytest.raises(RollbookError, match=r"preference\.model is not set"):
        PreferenceSettings().pinned()
