"""Writing the invented world to a folder, in the formats that a user's own data would have."""

import json
from collections.abc import Iterable
from pathlib import Path
from random import Random

from rollbook.recipes.recipe import Row
from rollbook.recipes.search.settings import SearchRecipeSettings
from rollbook.search.build import build_index
from rollbook.search.index import Index
from rollbook.v1.search_pb2 import Hit
from rollbook.world import teacher
from rollbook.world.facts import Names, Question, Region
from rollbook.world.settings import WorldSettings


def write_world(folder: Path, world: WorldSettings, recipe: SearchRecipeSettings, seed: int) -> None:
    """SFT, RL and the held-out questions each have a region of their own. The index has all three."""
    random = Random(seed)
    names = Names(random)
    taught, practised, held_out = (Region.invent(world.people, names, random) for _ in range(3))
    _write(
        folder / "corpus.jsonl", (page for region in (taught, practised, held_out) for page in region.pages())
    )
    build_index(folder / "corpus.jsonl", folder / "index")
    index = Index(folder / "index")

    def search(query: str) -> list[Hit]:
        return index.search(query, recipe.results)

    lessons = taught.questions(random)
    strangers = [names.new() for _ in range(max(1, world.people // 16))]
    _write(folder / "trajectories.jsonl", teacher.trajectories(lessons, max(1, recipe.budget), search))
    _write(folder / "style.jsonl", teacher.style_examples(taught, strangers, recipe.budget, search))
    compared = random.choices(lessons, k=world.preference_pairs)
    _write(folder / "pairs.jsonl", teacher.preference_pairs(compared, random))
    _write(folder / "rubrics.jsonl", teacher.rubric_rows(practised))
    _write(folder / "questions.jsonl", map(_question_row, practised.questions(random)))
    _write(folder / "held-out.jsonl", map(_question_row, held_out.questions(random)))


def _question_row(question: Question) -> Row:
    return {"question": question.text, "answers": [question.answer], "hops": len(question.pages)}


def _write(path: Path, rows: Iterable[Row]) -> None:
    with path.open("w", encoding="utf-8") as file:
        file.writelines(f"{json.dumps(row)}\n" for row in rows)
