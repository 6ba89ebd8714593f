import asyncio
import os
import random
import sqlite3
import tempfile
from contextlib import closing as closing_db
from pathlib import Path

import pytest

from rollbook.errors import RollbookError
from rollbook.log.sqlite import SqliteLog
from tests.support.logs import child, ids, note, read_all, soon


@pytest.fixture
def address(tmp_path):
    return str(tmp_path / "a ?#%log.db")


def execute(address, statement):
    with closing_db(sqlite3.connect(address, isolation_level=None)) as db:
        db.execute(statement)


async def test_killed_writers_lose_no_acked_event_and_tear_no_append(address, closing):
    body = [
        "for n in range(10**6):",
        "    await log.append([note(f'{n}/{part}') for part in range(5)])",
        "    print(n)",
    ]
    async with child(address, body) as one, child(address, body) as two:
        for _ in range(50):
            acked = max([int(await soon(writer.stdout.readline())) for writer in (one, two)])
    stored = ids(await read_all(closing(await SqliteLog.open(Path(address), read_only=True))))
    assert len(stored) > 5 * acked
    assert stored == [f"{n}/{part}" for n in range(len(stored) // 5) for part in range(5)]


async def test_concurrent_appends_share_a_commit(log, address):
    wal = Path(f"{address}-wal")
    before = wal.stat().st_size
    await asyncio.gather(*(log.append([note(n)]) for n in range(100)))
    assert ids(await read_all(log)) == [str(n) for n in range(100)]
    assert wal.stat().st_size - before < 100 * 4096  # each commit adds at least a page


async def test_a_full_disk_fails_one_append_whole_and_the_log_carries_on(address, open_log):
    body = [
        "import resource",
        "limit = lambda size: resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))",
        "limit(200_000)",
        "big = [note('torn'), note('big', 'x' * 400_000)]",
        "results = await asyncio.gather(log.append(big), log.append([note('a')]), return_exceptions=True)",
        "limit(resource.RLIM_INFINITY)",
        "await log.append(big[1:])",
        "print(type(results[0]).__name__, results[0])",
    ]
    async with child(address, body) as writer:
        assert (await soon(writer.stdout.readline())).startswith(b"StorageError cannot use")
    assert ids(await read_all(await open_log())) == ["a", "big"]


@pytest.mark.parametrize("ending", ["closed", "killed", "killed, index lost"])
async def test_reading_needs_no_write_permission_and_changes_nothing(address, ending):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        close = "await log.close()" if ending == "closed" else "pass"
        async with child(f"{folder}/log.db", ["await log.append([note('a')])", close, "print()"]) as writer:
            await soon(writer.stdout.readline())
        if ending == "killed, index lost":
            (folder / "log.db-shm").unlink()
        before = {file: file.read_bytes() for file in folder.iterdir()}
        for path in [*before, folder]:
            path.chmod(0o555)
        body = [
            "import os",
            "os.setuid(65534)" if os.getuid() == 0 else "pass",  # permissions do not bind root
            f"log = await SqliteLog.open(Path('{folder}/log.db'), read_only=True)",
            "print(*ids(await read_all(log)))",
        ]
        async with child(address, body) as reader:
            assert await soon(reader.stdout.readline()) == b"a\n"
        assert {file: file.read_bytes() for file in folder.iterdir()} == before


async def test_a_read_only_log_refuses_writes_and_creates_no_file(tmp_path, log, address, closing):
    reader = closing(await SqliteLog.open(Path(address), read_only=True))
    with pytest.raises(RollbookError, match="reading only"):
        await reader.append([note("a")])
    with pytest.raises(RollbookError, match="no log at"):
        await SqliteLog.open(tmp_path / "missing", read_only=True)
    assert not (tmp_path / "missing").exists()


@pytest.mark.parametrize("read_only", [False, True])
@pytest.mark.parametrize(
    ("fault", "says"),
    [
        ("text", "not a Rollbook log"),
        ("foreign", "not a Rollbook log"),
        ("newer", "Upgrade"),
        ("cut", "damaged"),
    ],
)
async def test_a_file_that_cannot_be_used_is_refused_untouched(address, fault, says, read_only):
    path = Path(address)
    if fault == "text":
        path.write_text("some text\n" * 100)
    elif fault == "foreign":
        execute(address, "CREATE TABLE events (x)")
    else:
        await (await SqliteLog.open(path)).close()
        if fault == "newer":
            execute(address, "PRAGMA user_version = 2")
        else:
            os.truncate(path, 8192)
    before = path.read_bytes()
    with pytest.raises(RollbookError, match=says):
        await SqliteLog.open(path, read_only=read_only)
    assert path.read_bytes() == before


async def test_damage_gives_one_line_and_never_an_altered_event(log, address, tmp_path):
    stored = await log.append([note(n, "text" * 100) for n in range(60)])
    await log.close()
    sound, draws, refused = Path(address).read_bytes(), random.Random(0), 0
    for trial in range(100):
        at = draws.randrange(len(sound))
        (tmp_path / str(trial)).write_bytes(sound[:at] + draws.randbytes(8) + sound[at + 8 :])
        try:
            damaged = await SqliteLog.open(tmp_path / str(trial), read_only=True)
            try:
                assert await read_all(damaged) == stored
            finally:
                await damaged.close()
        except RollbookError as error:
            assert str(error).isprintable()
            refused += 1
    assert refused > 10


async def test_the_file_itself_refuses_changes_to_events(log, address):
    await log.append([note("a")])
    for statement in ["DELETE FROM events", "UPDATE events SET id = 'b'"]:
        with pytest.raises(sqlite3.IntegrityError, match="write-once"):
            execute(address, statement)
