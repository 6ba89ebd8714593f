"""What the proposer and the solver are told."""

from collections.abc import Sequence

from rollbook.recipes.azr.buffers import IDENTITY, Triplet
from rollbook.recipes.azr.replies import ANSWER_LABEL, FENCE, answer_section, block
from rollbook.recipes.azr.settings import AzrSettings
from rollbook.v1.events_pb2 import Event
from rollbook.v1.rollout_pb2 import Message, Prompt, Sampling

THINK_SYSTEM = (
    "You set and solve puzzles about Python programs. Work the problem out between <think> and </think>. "
    "Then give the result between <answer> and </answer>, as the fenced blocks that are asked for and "
    "nothing else. Put each fence, and the closing tag, on a line of its own."
)
DIRECT_SYSTEM = "You set and solve puzzles about Python programs."

PUZZLE = {
    "deduction": "Another player will see the function and the input, and must work out the output.",
    "abduction": "Another player will see the function and its output, and must find an input that gives it.",
}
TRIPLET_RULES = (
    "Make it take several steps of reasoning, and make it unlike the earlier puzzles. f must return plain "
    "data, always the same for the same input, within a moment. It may import pure standard modules such as "
    "math, re, collections and itertools, but may not use randomness, the clock, files or the network. "
    f"Give the program in a {FENCE}python block, then the arguments of f, separated by commas, "
    f"in an {FENCE}input block."
)
INDUCTION_RULES = (
    "Another player will see half of the inputs with their outputs, and your message, and must write the "
    "function. Choose inputs that bring out all of its behaviour, and keep code out of the message. "
    f"Give an {FENCE}inputs block with the arguments of one call on each line, then a {FENCE}message block."
)
QUESTION = {
    "deduction": "What does f return for this input?",
    "abduction": "Find an input for which f returns this output.",
    "induction": "Write a function f that gives these results.",
}
ANSWER_RULES = {
    "deduction": f"Give the value as a Python literal in an {FENCE}output block.",
    "abduction": f"Give the arguments of f, separated by commas, in an {FENCE}input block.",
    "induction": f"It will be tried on other inputs too. Give the program in a {FENCE}python block.",
}


class Prompter:
    """Builds prompts in the run's style, and takes the style off the replies again."""

    def __init__(self, settings: AzrSettings) -> None:
        self._settings = settings
        self._thinks = settings.style == "think"
        self.example_count = 0 if self._thinks else settings.solver_examples

    def propose_triplet(self, type: str, references: Sequence[Triplet]) -> Prompt:
        ask = "Write a new Python function f, and an input for it."
        if self._thinks:
            shown = [f"{_triplet_reply(old)}\n{block('output', old.outputs[0])}" for old in references]
            turns = [("Show me an earlier puzzle.", text) for text in shown]
            return self._prompt(turns, f"{ask} {PUZZLE[type]} {TRIPLET_RULES}", "python")
        return self._prompt([(ask, _triplet_reply(old)) for old in references], ask, "python")

    def propose_inputs(self, program: str, examples: Sequence[Triplet]) -> Prompt:
        count = self._settings.induction_inputs
        if not self._thinks and not examples:
            examples = [_identity_induction(count)]

        def ask(program: str) -> str:
            request = f"Write {count} different inputs for f, and a hint at what it does."
            return f"{block('python', program)}\n{request}"

        turns = [(ask(old.program), _induction_reply(old)) for old in examples]
        return self._prompt(turns, ask(program) + (f" {INDUCTION_RULES}" if self._thinks else ""), "inputs")

    def solve(self, type: str, task: Triplet, examples: Sequence[Triplet]) -> Prompt:
        turns = [(_puzzle(type, old), true_reply(type, old)) for old in examples]
        rules = f" {ANSWER_RULES[type]}" if self._thinks else ""
        return self._prompt(turns, _puzzle(type, task) + rules, ANSWER_LABEL[type])

    def sampling(self, *, one_block: bool) -> Sampling:
        # A base model has no habit of ending its turn, and would go on to write the user's.
        direct_stop = f"\n{FENCE}" if one_block else "\nUser:"
        return Sampling(
            max_tokens=self._settings.response_tokens,
            temperature=self._settings.temperature,
            stop=["\n</answer>" if self._thinks else direct_stop],
        )

    def reply(self, prompt: Prompt, rollout: Event) -> str:
        """The part of a rollout that holds the blocks."""
        text = prompt.reply_prefix + rollout.rollout_finished.completion.text
        return answer_section(text) if self._thinks else text

    def _prompt(self, turns: Sequence[tuple[str, str]], ask: str, first_label: str) -> Prompt:
        messages = [Message(role="system", content=THINK_SYSTEM if self._thinks else DIRECT_SYSTEM)]
        for question, answer in turns:
            messages.append(Message(role="user", content=question, example=True))
            messages.append(Message(role="assistant", content=answer, example=True))
        messages.append(Message(role="user", content=ask))
        prefix = "<think>" if self._thinks else f"{FENCE}{first_label}\n"
        return Prompt(messages=messages, reply_prefix=prefix, max_tokens=self._settings.prompt_tokens)


def true_reply(type: str, task: Triplet) -> str:
    answer = {"deduction": task.outputs[0], "abduction": task.inputs[0], "induction": task.program}[type]
    return block(ANSWER_LABEL[type], answer)


def _puzzle(type: str, task: Triplet) -> str:
    if type == "induction":
        shown = list(zip(task.inputs, task.outputs, strict=True))[: len(task.inputs) // 2]
        pairs = "\n".join(f"f({input}) == {output}" for input, output in shown)
        return f"{block('results', pairs)}\n{block('message', task.message)}\n{QUESTION[type]}"
    given = block("input", task.inputs[0]) if type == "deduction" else block("output", task.outputs[0])
    return f"{block('python', task.program)}\n{given}\n{QUESTION[type]}"


def _triplet_reply(task: Triplet) -> str:
    return f"{block('python', task.program)}\n{block('input', task.inputs[0])}"


def _induction_reply(task: Triplet) -> str:
    inputs = "\n".join(task.inputs)
    return f"{block('inputs', inputs)}\n{block('message', task.message)}"


def _identity_induction(count: int) -> Triplet:
    """Shows the format until the induction buffer has tasks."""
    values = tuple(repr(f"word {n}" if n % 2 else n + 2) for n in range(count))
    return Triplet(IDENTITY.program, values, values, "It gives back what it is given.")
