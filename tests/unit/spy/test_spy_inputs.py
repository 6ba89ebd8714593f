from pathlib import Path

import pytest

from rollbook.errors import RollbookError

DATA = Path(__file__).parents[4] / "shared" / "data"


async def test_generated_documents_say_so(play_spy, caplog):
    played = await play_spy()
    assert "4 generated documents" in caplog.text
    assert all(deal.source.startswith("generated:") for deal in played.bodies("game_dealt"))


async def test_a_long_document_is_cut_at_a_word_and_counted(play_spy, tmp_path, caplog):
    (tmp_path / "fits.txt").write_text("one two three four five sixteen")
    (tmp_path / "long.txt").write_text("one two three four five seventeen eight")
    (tmp_path / "short.txt").write_text("too short")
    (tmp_path / "unbroken.txt").write_text("x" * 100)
    played = await play_spy(f"recipe.documents={tmp_path}", "recipe.document_chars=31")
    assert {deal.source: (deal.input, deal.cut_chars) for deal in played.bodies("game_dealt")} == {
        "fits.txt": ("one two three four five sixteen", 0),
        "long.txt": ("one two three four five", 16),
    }
    assert played.batch(1).metrics["cut_documents"] == 1
    assert "cut 1 of 2 documents" in caplog.text and "skipped 2, fewer than 5 words" in caplog.text


async def test_a_folder_with_nothing_to_play_on_is_refused(play_spy, tmp_path):
    (tmp_path / "short.txt").write_text("too short")
    with pytest.raises(RollbookError, match=r"no document to play on.*short\.txt"):
        await play_spy(f"recipe.documents={tmp_path}")


@pytest.mark.skipif(not DATA.exists(), reason="the data sets are absent")
@pytest.mark.parametrize(("name", "field", "count"), [("scitldr", "source", 619), ("squality", "", 25)])
async def test_public_data_sets_play(play_spy, name, field, count):
    played = await play_spy(f"recipe.documents={DATA / name / 'dev.jsonl'}", f'recipe.text_field="{field}"')
    documents = played.plan.inputs["documents"]
    assert len(documents) == count and max(len(row["text"]) for row in documents) <= 1200
    assert len(played.batch(1).entries) == 8
