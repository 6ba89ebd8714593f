"""Questions answered with the search tool, in the layouts of HotpotQA, SimpleQA and FRAMES."""

import re
import string
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path

from rollbook.evaluation.benchmark import MALFORMED, Benchmark, Item, Tools, Unscored, right_if, sound
from rollbook.evaluation.benchmarks.pairwise import compare, conversation_of, share_won
from rollbook.events import RUBRIC_JUDGE
from rollbook.recipes.round import Play, Round, token_count
from rollbook.recipes.search.inputs import read_questions
from rollbook.recipes.search.prompts import agent_prompt, short_answer
from rollbook.synth.settings import DEFAULT_HOUSE_RULES
from rollbook.thinking import visible_reply
from rollbook.v1.evaluation_pb2 import AnswerGraded
from rollbook.v1.events_pb2 import Event
from rollbook.v1.judging_pb2 import JudgementRequested
from rollbook.v1.rollout_pb2 import Prompt, Sampling, SearchBudget

_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
_VERDICT_ANSWERS = (["yes"], ["no"], ["noanswer"])
_ABSTAINS = re.compile(
    r"(?:do not|don.t) know|(?:can ?not|can.t|could not|couldn.t|did not|didn.t|unable to|not able to) "
    r"(?:find|determine|answer|say|tell|confirm)|"
    r"not (?:sure|found|enough information)|found no|^\W*unknown\W*$",
    re.IGNORECASE,
)


class SearchQa(Benchmark):
    rule = "the short answer matches after HotpotQA's normalising or, when judged, the judge accepts it"
    max_tokens = 8192
    temperature = 0.6

    def items(self, path: Path) -> Iterator[Item]:
        for row in read_questions(str(path)):
            yield {"id": "", "messages": row["messages"], "key": {"answers": row["answers"]}}

    def prompt(self, item: Item) -> Prompt:
        return agent_prompt(conversation_of(item), self.settings.budget)

    def sampling(self) -> Sampling:
        sampling = super().sampling()
        sampling.ClearField("stop")  # An episode goes on only from a turn that the model itself ended.
        return sampling

    def search_budget(self) -> SearchBudget:
        settings = self.settings
        return SearchBudget(
            calls=settings.budget, results=settings.results, result_chars=settings.result_chars
        )

    def reply(self, item: Item, rollout: Event) -> str:
        return visible_reply(rollout.rollout_finished.episode.final_text)

    async def grade(self, key: Item, reply: str, tools: Tools) -> AnswerGraded:
        answer = short_answer(reply)
        given, rights = _words(answer or reply), [_words(right) for right in key["answers"]]
        grade = right_if(bool(reply) and given in rights, answer[:100])
        abstained = not grade.score and bool(_ABSTAINS.search(answer or reply))
        if not (grade.score or answer or abstained):
            grade.reason = MALFORMED
        f1 = max(_f1(given, right) for right in rights)
        grade.metrics.update({"exact_match": grade.score, "f1": f1, "abstained": abstained})
        return grade

    def assess(self, round: Round, item: Item, rollout: Event, rival: str | None) -> Play[AnswerGraded]:
        if rollout.rollout_finished.episode.failed_calls:
            raise Unscored("the search backend failed")
        reply, conversation, judged = self.reply(item, rollout), conversation_of(item), []
        if reply and self.settings.judged:
            answer = JudgementRequested(
                conversation=conversation,
                response=short_answer(reply) or reply,
                answers=item["key"]["answers"],
            )
            language = JudgementRequested(
                conversation=conversation, response=reply, rubrics=DEFAULT_HOUSE_RULES
            )
            for name, job in (("judgement", answer), ("language", language)):
                judged.append(round.ask_about(rollout, RUBRIC_JUDGE, name, job))
        comparison = compare(round, item, rollout, reply, rival) if reply and rival is not None else None
        grade = AnswerGraded()
        grade.CopyFrom((yield from super().assess(round, item, rollout, rival)))
        if judged:
            right, same_language = (sound(job.outcome).rubric_judged.ok for job in judged)
            if right:
                grade.score, grade.reason, grade.metrics["abstained"] = 1, "", 0
            grade.metrics["language_match"] = same_language
        if rival is not None:
            grade.metrics["side_by_side"] = share_won(comparison) if comparison else 0
        if reply:
            grade.metrics["script_match"] = _script(reply) in (_script(conversation[-1].content), "")
        if _had_no_evidence(item, rollout):
            grade.metrics["abstained_without_evidence"] = grade.metrics["abstained"]
        grade.metrics.update(_spending(rollout))
        return grade

    def derived_metrics(self, score: float, metrics: Mapping[str, float]) -> dict[str, float]:
        derived = {}
        if attempted := 1 - metrics["abstained"]:
            derived["score_if_attempted"] = sure = score / attempted
            derived["f_score"] = 2 * score * sure / (score + sure) if score else 0
        if prices := self.settings.prices:
            tokens = prices.input * metrics["input_tokens"] + prices.output * metrics["output_tokens"]
            derived["cost"] = tokens / 1e6 + prices.search * metrics["searches"] / 1e3
        return derived


def _words(text: str) -> list[str]:
    """HotpotQA's own rule. The judge's is stricter about numbers, and would give other figures."""
    return re.sub(r"\b(?:a|an|the)\b", " ", text.lower().translate(_NO_PUNCTUATION)).split()


def _f1(given: list[str], right: list[str]) -> float:
    if given != right and (given in _VERDICT_ANSWERS or right in _VERDICT_ANSWERS):
        return 0
    return 2 * (Counter(given) & Counter(right)).total() / max(1, len(given) + len(right))


def _script(text: str) -> str:
    """The writing system that most of the letters belong to, less the label that the prompt asks for."""
    letters = filter(str.isalpha, text.replace("Answer:", ""))
    scripts = Counter(unicodedata.name(letter, "").partition(" ")[0] for letter in letters)
    scripts["CJK"] += scripts.pop("HIRAGANA", 0) + scripts.pop("KATAKANA", 0)
    return max(+scripts, key=scripts.__getitem__, default="")


def _had_no_evidence(item: Item, rollout: Event) -> bool:
    """No result held the answer. That cannot be told of a yes or a no, unless nothing was searched."""
    results = [turn.content for turn in rollout.rollout_finished.episode.messages if turn.role == "tool"]
    seen, answers = f" {' '.join(_words(' '.join(results)))} ", map(_words, item["key"]["answers"])
    return not results or not any(
        words in _VERDICT_ANSWERS or f" {' '.join(words)} " in seen for words in answers
    )


def _spending(rollout: Event) -> dict[str, float]:
    """Every turn is billed for all that came before it, as an API without a cache would bill it."""
    body, episode = rollout.rollout_finished, rollout.rollout_finished.episode
    contexts = [len(body.prompt_ids) + end for end in (0, *(span.end for span in body.tool_spans))]
    return {
        "searches": episode.calls - episode.broken_calls,
        "broken_calls": episode.broken_calls > 0,
        "input_tokens": episode.billed_input_tokens or sum(contexts),
        "output_tokens": episode.billed_output_tokens or token_count(rollout),
    }
