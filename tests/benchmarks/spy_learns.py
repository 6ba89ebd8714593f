"""Does the spy game teach anything? A very small model on an easy game, beside a shuffled-reward control.

    python -m tests.benchmarks.spy_learns FOLDER [--seed N] [--arms real shuffled]

A document is five words, and the ideal summary repeats them. The spy has one of them masked. The model, a
two-layer GPT-2 with a word for a token, is first taught to perform imperfectly: now and then at a word that
it can see, and nearly always at a masked one, it loses the thread and says "something" from there on. It is
never shown a vote. `rollbook run` does the rest, and never sees ROUGE-L or the held-out documents.
"""

import argparse
import itertools
import json
import random
from dataclasses import replace
from pathlib import Path

from rollbook.recipes.spy.prompts import performing_prompt, voting_prompt
from rollbook.recipes.spy.recipe import SpyRL
from rollbook.recipes.spy.settings import SpySettings
from rollbook.recipes.spy.tasks import MASK, TASKS, mask_span
from tests.benchmarks.spy_held_out import play_held_out, report
from tests.support import runs

SLOTS = [
    "old young tall shy bold kind sly calm",
    "foxes bakers owls pilots otters monks hares twins",
    "carry paint hide sell mend count wash find",
    "red green blue grey gold pink brown white",
    "boats lamps drums coats keys bells maps jars",
]
VAGUE, END = "something", "<end>"
VAGUE_IF_SEEN, VAGUE_IF_MASKED = 0.03, 0.95
TRAINING_DOCUMENTS, HELD_OUT_DOCUMENTS = 4000, 300
TASK = TASKS["summarise"]

SETTINGS = """
steps = 280
[recipe]
name = "spy"
batch = 24
performance_tokens = 6
votes = "restricted"
vote_samples = 4
accuracy_to_perform = 0.65
smoothing = 0.8
shortest_phase = 40
longest_phase = 230
# Adam's state is shared, so this gives the performers steps of about the detectors' size.
beta = 1.0
lambda_ = 1.0
[learner]
learning_rate = 3e-4
micro_batch_tokens = 4096
[checkpoints]
every = 1
keep = 1000
"""


class ShuffledRewards(SpyRL):
    """The control: each step's advantages go to the wrong rollouts."""

    def decide(self, round, memory):
        batch = yield from super().decide(round, memory)
        shuffled = round.random("control").sample(batch.credits, len(batch.credits))
        pairs = zip(batch.credits, shuffled, strict=True)
        return replace(batch, credits=[replace(own, advantage=other.advantage) for own, other in pairs])


def imperfect_summary(seen, draws):
    words = []
    for word, slot in zip(seen.split(), SLOTS, strict=True):
        if VAGUE in words or draws.random() < (VAGUE_IF_MASKED if word == MASK else VAGUE_IF_SEEN):
            words.append(VAGUE)
        else:
            words.append(draws.choice(slot.split()) if word == MASK else word)
    return " ".join(words)


def build_tokenizer():
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    vote = voting_prompt(TASK, "", [""] * 5, 1, SpySettings(name="spy", votes="restricted"))
    fixed = f"{vote.messages[0].content} {vote.reply_prefix} {MASK} {VAGUE} 0 1 2 3 4 5 2. 3. 4. 5."
    words = ["<unknown>", "<reply>", *sorted(set(" ".join([fixed, *SLOTS]).split()))]
    codec = Tokenizer(models.WordLevel({word: id for id, word in enumerate(words)}, unk_token=words[0]))
    codec.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    template = "{{ messages[0].content }} <reply> "
    return PreTrainedTokenizerFast(tokenizer_object=codec, eos_token=END, chat_template=template)


def build_performer(folder, documents, seed, steps=300):
    import torch
    from transformers import GPT2Config, GPT2LMHeadModel

    torch.manual_seed(seed)
    draws, tokenizer = random.Random(seed), build_tokenizer()
    shape = {
        "n_embd": 64,
        "n_layer": 2,
        "n_head": 4,
        "n_positions": 160,
        "vocab_size": len(tokenizer),
        "activation_function": "relu",
    }
    no_dropout = {"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0}
    model = GPT2LMHeadModel(
        GPT2Config(**shape, **no_dropout, bos_token_id=None, eos_token_id=tokenizer.eos_token_id)
    )
    for embedding in (model.transformer.wte, model.transformer.wpe):
        torch.nn.init.normal_(embedding.weight, std=0.1)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, total_steps=steps)

    def example(text):
        seen = mask_span(text, TASK.mask, draws).seen if draws.random() < 0.3 else text
        prompt = performing_prompt(TASK, seen).messages[0].content
        return f"{prompt} <reply> {imperfect_summary(seen, draws)} {END}"

    for _ in range(steps):
        ids = tokenizer(list(map(example, draws.choices(documents, k=24))), return_tensors="pt").input_ids
        labels = ids.clone()
        labels[:, : -len(SLOTS) - 1] = -100
        model(input_ids=ids, labels=labels).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def evaluate(run, config, held_out):
    """At the start, at the end of each of the first two phases, and at the end of the run."""
    from rollbook.model.chat import ChatFormat
    from tests.support.tiny_models import load_engine

    events = runs.events_of(run)
    changes = runs.of_kind(events, "phase_changed")
    for event in changes:
        change = event.phase_changed
        print(
            f"step {event.round}: to {change.phase} by the {change.gate} gate, accuracy {change.accuracy:.2f}"
        )
    policy, engine = load_engine(config.model)
    chat, seen = ChatFormat.load(config.model), {}
    for version in [0, *(event.round - 1 for event in changes[:2]), config.steps]:
        if version:
            policy.load_weights(
                next(run.rglob(Path(events[f"{version}/policy"].policy_updated.weights.name).name))
            )
            engine.forget()
        results = play_held_out(engine, chat, config.recipe, [(text, [text]) for text in held_out])
        report(f"{run.name} after step {version}", results, dict(list(seen.items())[:2]))
        seen[f"step {version}"] = results


def main():
    from rollbook.config import load_config

    recipes = {"real": "spy", "shuffled": "tests.benchmarks.spy_learns:ShuffledRewards"}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--arms", nargs="+", choices=recipes, default=list(recipes))
    parser.add_argument("--set", action="append", default=[])
    options = parser.parse_args()
    folder = options.folder
    folder.mkdir(parents=True, exist_ok=True)

    every = [" ".join(words) for words in itertools.product(*map(str.split, SLOTS))]
    drawn = random.Random(options.seed).sample(every, TRAINING_DOCUMENTS + HELD_OUT_DOCUMENTS)
    training, held_out = drawn[:TRAINING_DOCUMENTS], drawn[TRAINING_DOCUMENTS:]
    documents, performer = folder / "documents.jsonl", folder / f"performer-{options.seed}"
    documents.write_text("".join(json.dumps({"text": text}) + "\n" for text in training))
    (folder / "spy.toml").write_text(SETTINGS)
    if not performer.exists():
        build_performer(performer, training, options.seed)
    for arm in options.arms:
        own = [f"recipe.name={recipes[arm]}", f"recipe.documents={documents}", f"model.name={performer}"]
        overrides, run = [*own, f"seed={options.seed}", *options.set], folder / f"{arm}-{options.seed}"
        runs.rollbook_here("run", folder / "spy.toml", "--out", run, *(f"--set={one}" for one in overrides))
        evaluate(run, load_config(str(folder / "spy.toml"), overrides), held_out)


if __name__ == "__main__":
    main()
