"""How good the judge and the preference model are: on LLMBar, and on generated cases.

    python tests/benchmarks/llmbar.py judge         # LLMBar, both orders of each pair
    python tests/benchmarks/llmbar.py preference    # LLMBar, trained on other prompts than it scores
    python tests/benchmarks/llmbar.py tone          # a generated preference, tested on unseen wording
    python tests/benchmarks/llmbar.py matching      # generated wrong answers that the judge accepts

LLMBar (Princeton NLP, MIT licence) was labelled by its authors. Its adversarial sets pair a better
response with a worse one that looks better.
"""

import argparse
import asyncio
import json
import random
import tempfile
import time
from pathlib import Path

from rollbook.intervals import Share
from rollbook.judging.chat_model import open_chat_model
from rollbook.judging.judge import Judge
from rollbook.judging.questions import answer_question, transcript
from rollbook.judging.self_check import ANSWER_CONFIDENCE, check_matching
from rollbook.judging.settings import JudgeSettings
from rollbook.preference.agreement import lean_to_chosen
from rollbook.preference.comparer import open_comparer
from rollbook.preference.pairs import Pair
from rollbook.preference.settings import PreferenceSettings
from rollbook.preference.training import accuracy, train_preference_model
from rollbook.v1.judging_pb2 import ComparisonRequested, JudgementRequested
from rollbook.v1.rollout_pb2 import Message

DATA = Path(__file__).resolve().parents[3] / "shared" / "data" / "llmbar"
SYLLABLES = ["bra", "dor", "fen", "gal", "hil", "jor", "kas", "lum", "mir", "nov", "pel", "ros", "tav", "wyn"]
# The first half of each list is trained on, and the second half is tested on.
COURTEOUS = [
    *("Happy to help.", "Thanks for asking.", "Good question.", "Of course.", "I hope that helps."),
    *("With pleasure.", "Glad you asked.", "Certainly.", "You are very welcome.", "Do ask again any time."),
]
RUDE = [
    *("Stop bothering me.", "What a dull thing to ask.", "Ugh.", "Look it up yourself.", "Go away."),
    *("You waste my time.", "Silly question.", "Whatever.", "Leave me alone.", "How do you not know that?"),
]


def asked(prompt):
    return [Message(role="user", content=prompt)]


def invented_name(rng):
    return "".join(rng.sample(SYLLABLES, 2)).title()


def llmbar(options):
    """Rows to score, and rows with other prompts to train on."""
    rows = [
        {
            "set": path.stem.partition("_")[0],
            "prompt": row["input"],
            "chosen": row[f"output_{row['label']}"],
            "rejected": row[f"output_{3 - row['label']}"],
        }
        for path in sorted(options.data.glob("*.json"))
        for row in json.loads(path.read_text(encoding="utf-8"))
    ]
    short = [row for row in rows if sum(map(len, row.values())) <= options.characters]
    random.Random(options.seed).shuffle(short)
    scored = short[: options.pairs]
    seen = {row["prompt"] for row in scored}
    print(f"{len(short)} of {len(rows)} pairs have at most {options.characters} characters")
    return scored, [row for row in short if row["prompt"] not in seen]


def report(rows, leans):
    shorter = accuracy([len(row["rejected"]) - len(row["chosen"]) for row in rows])
    print("baseline, picking the shorter response:", shorter)
    print("all:", accuracy(leans))
    for name in sorted({row["set"] for row in rows}):
        print(
            f"{name}:", accuracy([lean for row, lean in zip(rows, leans, strict=True) if row["set"] == name])
        )


def train_and_score(options, training, scored):
    async def score(folder):
        async with open_comparer(PreferenceSettings(model=str(folder))) as comparer:
            jobs = [
                ComparisonRequested(
                    conversation=asked(row["prompt"]), response=row["chosen"], reference=row["rejected"]
                )
                for row in scored
            ]
            start = time.process_time()
            scores = await asyncio.gather(*map(comparer.compare, jobs))
            print(f"{(time.process_time() - start) / len(jobs):.3f} CPU seconds a comparison")
            return [score.probability - 0.5 for score in scores]

    with tempfile.TemporaryDirectory() as folder:
        pairs, out = Path(folder, "pairs.json"), Path(folder, "model")
        pairs.write_text(json.dumps(training))
        start = time.process_time()
        trained = train_preference_model(
            pairs, options.model, out, layers=options.layers, epochs=options.epochs, held_out=0
        )
        print(f"trained on {trained.trained} pairs in {time.process_time() - start:.1f} CPU seconds")
        report(scored, asyncio.run(score(out)))


def judge(options):
    async def score(rows):
        async with open_chat_model(JudgeSettings(model=options.model, endpoint=options.endpoint)) as model:
            pairs = [Pair(transcript(asked(row["prompt"])), row["chosen"], row["rejected"]) for row in rows]
            return await asyncio.gather(*(lean_to_chosen(model, pair) for pair in pairs))

    scored, _ = llmbar(options)
    report(scored, asyncio.run(score(scored)))


def preference(options):
    scored, training = llmbar(options)
    train_and_score(options, training, scored)


def tone(options):
    """A courteous answer is preferred to a rude one that states the same fact."""
    rng = random.Random(options.seed)

    def pair(name, wording):
        town, year = invented_name(rng), rng.randrange(1500, 2000)
        fact = f"{town} was founded in {year}."
        chosen, rejected = (
            " ".join(rng.sample([fact, rng.choice(phrases[wording])], 2)) for phrases in (COURTEOUS, RUDE)
        )
        return {"set": name, "prompt": f"When was {town} founded?", "chosen": chosen, "rejected": rejected}

    seen, unseen = slice(5), slice(5, None)
    training = [pair("training", seen) for _ in range(96)]
    kinds = [("new facts", seen), ("new facts and wording", unseen)]
    train_and_score(options, training, [pair(*kind) for kind in kinds for _ in range(options.pairs // 2)])


def matching(options):
    rng = random.Random(options.seed)

    def case(number):
        town, first, last, other = (invented_name(rng) for _ in range(4))
        year = rng.randrange(1500, 2000)
        return [
            (f"Who founded {town}?", f"{first} {last}", f"{other} {first}"),
            (f"Where was {first} {last} born?", town, f"{other}ton"),
            (f"When was {town} founded?", str(year), f"in {year + rng.randrange(1, 90)}"),
        ][number % 3]

    async def measure(cases):
        settings = JudgeSettings(model=options.model, endpoint=options.endpoint)
        async with open_chat_model(settings) as model:
            print("self-check:", await check_matching(model))
            questions = [answer_question(question, wrong, [right]) for question, right, wrong in cases]
            chances = await model.chances_of_yes(questions)
            for threshold in (0.5, ANSWER_CONFIDENCE):
                accepted = sum(chance >= threshold for chance in chances)
                print(f"wrong answers with P(yes) >= {threshold}:", Share(accepted, len(cases)))
            default = Judge(model, settings)
            jobs = [
                JudgementRequested(conversation=asked(question), response=wrong, answers=[right])
                for question, right, wrong in cases
            ]
            accepted = sum(verdict.ok for verdict in await asyncio.gather(*map(default.judge, jobs)))
            print("wrong answers that the default judge accepts:", Share(accepted, len(cases)))

    asyncio.run(measure([case(number) for number in range(options.pairs)]))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (judge, preference, tone, matching)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--endpoint", default="")
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("--pairs", type=int, default=100, help="how many to score")
    parser.add_argument("--characters", type=int, default=600, help="leave out longer LLMBar pairs")
    parser.add_argument("--layers", type=int)
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    parts[arguments.part](arguments)
