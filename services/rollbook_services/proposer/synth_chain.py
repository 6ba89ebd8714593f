"""The first two steps of question synthesis: from a seed query to a chain of statements."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from rollbook.judging.chat_model import ChatModel
from rollbook.search.backends import Search
from rollbook.synth import chains, question_prompts
from rollbook.synth.chains import Link
from rollbook.synth.inputs import as_query
from rollbook.synth.outcome import Dropped
from rollbook.synth.replies import lines_of, phrase_of, sentences_of
from rollbook.synth.settings import MIN_HOPS
from rollbook.v1.search_pb2 import Hit

# Bounds on the work spent on one seed query.
MAX_CANDIDATES = 5
MAX_ENTITIES_VISITED = 8
PASSAGES_READ = 2
STATEMENTS_READ = 4


@dataclass
class ChainBuilder:
    """For one seed query."""

    model: ChatModel
    search: Search
    discarded: Counter[str]
    _found: dict[str, list[Hit]] = field(default_factory=dict)
    _visits: int = 0

    async def hits(self, text: str) -> list[Hit]:
        query = as_query(text)
        if query not in self._found:
            self._found[query] = await self.search(query)
        return self._found[query]

    async def confirmed_entity(self, query: str, min_sources: int) -> str:
        """The first entity of the best hit that enough different documents name."""
        hits = await self.hits(query)
        if not hits:
            raise Dropped("no_results", query)
        best = hits[0]
        listed = lines_of(await self.model.complete(question_prompts.entities(best), max_tokens=48))
        names = [
            name for name in listed if chains.is_name(name) and chains.mentions(chains.passage_of(best), name)
        ]
        for name in names[:MAX_CANDIDATES]:
            if len({hit.source for hit in chains.naming(await self.hits(name), name)}) >= min_sources:
                return name
        raise Dropped("unconfirmed_entity", ", ".join(names) or query)

    async def chain_from(self, answer: str, hops: int) -> list[Link]:
        """`hops` links, or as many as the statements allow if that is at least two."""
        chain = await self._extended([], [answer], hops)
        if len(chain) < MIN_HOPS:
            raise Dropped("short_chain", answer)
        return chain

    async def _extended(self, chain: list[Link], entities: Sequence[str], hops: int) -> list[Link]:
        """Depth first: a dead end sends the search back to the next statement."""
        if len(chain) == hops or self._visits == MAX_ENTITIES_VISITED:
            return chain
        self._visits += 1
        entity = entities[-1]
        # Two links from one passage would be one hop.
        used = {link.passage for link in chain}
        hits = [
            hit
            for hit in chains.naming(await self.hits(entity), entity)
            if chains.passage_of(hit) not in used
        ]
        for hit in hits[:PASSAGES_READ]:
            prompt = question_prompts.statements(entity, chains.passage_of(hit))
            for statement in sentences_of(await self.model.complete(prompt, max_tokens=96))[:STATEMENTS_READ]:
                if link := await self._link(statement, hit, entities):
                    longer = await self._extended([*chain, link], [*entities, link.next_entity], hops)
                    if len(longer) >= MIN_HOPS:
                        return longer
        return chain

    async def _link(self, statement: str, hit: Hit, entities: Sequence[str]) -> Link | None:
        fault = chains.statement_fault(statement, entities)
        if not fault:
            prompt = question_prompts.next_entity(entities[-1], statement)
            name = phrase_of(await self.model.complete(prompt, max_tokens=24))
            link = Link(entities[-1], statement, name, hit.source, chains.passage_of(hit))
            fault = chains.link_fault(link, entities)
            if not fault:
                return link
        self.discarded[fault] += 1
        return None
