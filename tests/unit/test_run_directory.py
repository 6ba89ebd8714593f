import pytest

from rollbook.errors import RollbookError
from rollbook.run_directory import RunDirectory


async def test_a_directory_in_stages_is_taken_and_yet_gets_its_own_log(tmp_path):
    directory = RunDirectory(tmp_path)
    directory.stages.mkdir()
    with pytest.raises(RollbookError, match="not an empty directory"):
        directory.require_unused()
    directory.staged_run.touch()
    with pytest.raises(RollbookError, match="already holds a run"):
        directory.require_unused()
    async with directory.creating("local"):
        pass
    assert directory.log.exists() and not directory.in_stages
    with pytest.raises(RollbookError, match="already holds a run"):
        async with directory.creating("local"):
            pass
