"""Question synthesis: chain, shortcut filter, descriptions, searching solvers, format."""

import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rollbook.errors import RollbookError
from rollbook.judging.answers import matches_answer, normalise_answer
from rollbook.judging.chat_model import ChatModel, open_chat_model
from rollbook.judging.judge import Judge
from rollbook.judging.settings import ChatModelSettings
from rollbook.runtime.tasks import gather_or_cancel
from rollbook.search.backends import Search, open_search
from rollbook.search.index import Index
from rollbook.search.manifest import read_manifest
from rollbook.search.settings import SearchSettings
from rollbook.synth import chains, question_prompts
from rollbook.synth.chains import Link
from rollbook.synth.inputs import as_query, corpus_queries, digest, read_texts
from rollbook.synth.journal import open_journal
from rollbook.synth.outcome import Dropped, Report, derived_seed
from rollbook.synth.question_prompts import ANSWER, SEARCH
from rollbook.synth.replies import phrase_of
from rollbook.synth.settings import MIN_HOPS, QuestionSettings
from rollbook.v1.judging_pb2 import JudgementRequested
from rollbook.v1.rollout_pb2 import Message
from rollbook_services.proposer.synth_chain import ChainBuilder
from rollbook_services.proposer.synth_items import Progress, identity, work_through

SOLVER_TEMPERATURE = 0.7
DEFAULT_CORPUS_SEEDS = 100


async def synthesize_questions(
    out: Path,
    model: ChatModelSettings,
    search: SearchSettings,
    settings: QuestionSettings | None = None,
    *,
    seeds: Path | None = None,
    limit: int | None = None,
    progress: Progress = lambda outcome: None,
) -> Report:
    """Tries the first `limit` seed queries, which without a file are the index's titles."""
    settings = settings or QuestionSettings()
    search.check()
    if seeds:
        queries = read_texts(seeds, ("query", "question", "prompt", "title", "text"))
    elif search.backend == "index":
        queries = corpus_queries(Index(Path(search.index)), limit or DEFAULT_CORPUS_SEEDS, settings.seed)
    else:
        raise RollbookError("a web search has no titles to start from: give a file of queries with --seeds")
    model = model.pinned()
    options = {
        "kind": "questions",
        "model": identity(model),
        "search": read_manifest(Path(search.index)).digest if search.backend == "index" else search.backend,
        "seeds": digest(queries) if seeds else "titles",
        **settings.model_dump(),
    }
    with open_journal(out, options) as journal:
        async with open_search(search) as searching, open_chat_model(model) as chat:
            maker = QuestionMaker(chat, Judge(chat), searching, settings, queries)
            return await work_through(journal, len(queries[:limit]), maker.make, model.concurrency, progress)


@dataclass(frozen=True)
class QuestionMaker:
    model: ChatModel
    judge: Judge
    search: Search
    settings: QuestionSettings
    queries: Sequence[str]

    async def make(self, item: int, discarded: Counter[str]) -> dict[str, Any]:
        settings = self.settings
        draw = random.Random(derived_seed(settings.seed, item))
        builder = ChainBuilder(self.model, self.search, discarded)
        answer = await builder.confirmed_entity(self.queries[item], settings.min_sources)
        answers = chains.aliases(answer, await builder.hits(answer))
        chain = await builder.chain_from(answer, draw.randint(MIN_HOPS, settings.max_hops))
        await self._require_no_shortcut(chain, answers)
        question = await self._question(chain)
        await self._require_agreement(item, question, answers)
        layout = chains.draw_format(draw, settings.format_share)
        return {
            "id": f"q-{digest(normalise_answer(question))}",
            "question": f"{question} {chains.FORMATS[layout]}" if layout else question,
            "answers": chains.laid_out(answers, layout),
            "format": layout,
            "hops": len(chain),
            "evidence": [{"statement": link.statement, "source": link.source} for link in chain],
        }

    async def _require_no_shortcut(self, chain: Sequence[Link], answers: Sequence[str]) -> None:
        for link in chain:
            clue = chains.alone(link, chain)
            prompt = question_prompts.shortcut(clue, await self.search(as_query(clue)))
            if matches_answer(phrase_of(await self.model.complete(prompt, max_tokens=24)), answers):
                raise Dropped("single_statement", clue)

    async def _question(self, chain: Sequence[Link]) -> str:
        descriptions = []
        for link in chain:
            description = phrase_of(
                await self.model.complete(question_prompts.description(link), max_tokens=64)
            )
            if not chains.describes(description, link):
                raise Dropped("bad_description", f"{link.statement} -> {description}")
            descriptions.append(description)
        question = chains.question_of(chain, descriptions)
        if any(chains.mentions(question, link.entity) for link in chain):
            raise Dropped("name_leaked", question)
        return question

    async def _require_agreement(self, item: int, question: str, answers: Sequence[str]) -> None:
        seeds = [derived_seed(self.settings.seed, item, solver) for solver in range(self.settings.solvers)]
        found = await gather_or_cancel(self._solve(question, seed) for seed in seeds)
        detail = f"{question} Expected {answers[0]}; found {found}"
        if not all(found):
            raise Dropped("no_answer", detail)
        asked = [Message(role="user", content=question)]
        jobs = [JudgementRequested(conversation=asked, response=text, answers=answers) for text in found]
        if not all(judged.ok for judged in await gather_or_cancel(map(self.judge.judge, jobs))):
            agreed = len(set(map(normalise_answer, found))) == 1
            raise Dropped("another_answer" if agreed else "solvers_disagree", detail)

    async def _solve(self, question: str, seed: int) -> str:
        """A solver sees only the question and its own results. It searches at least once."""
        budget = self.settings.searches
        messages = question_prompts.solver(question, budget)
        for turn in range(budget + 1):
            opening = {0: SEARCH, budget: ANSWER}.get(turn, "")
            reply = await self.model.complete(
                messages,
                max_tokens=48,
                temperature=SOLVER_TEMPERATURE,
                seed=derived_seed(seed, turn),
                reply_prefix=opening,
            )
            action, text = question_prompts.action_of(reply, opening)
            if action == ANSWER or not text:
                return text if turn else ""
            messages += [
                Message(role="assistant", content=f"{SEARCH} {text}"),
                Message(role="user", content=question_prompts.results(await self.search(as_query(text)))),
            ]
        return ""
