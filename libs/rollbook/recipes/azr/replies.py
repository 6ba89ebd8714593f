"""The format of a reply: labelled fenced blocks, inside answer tags when the model thinks first."""

from rollbook.v1.task_pb2 import Task

FENCE = "```"
CLOSING_TAG = "</answer>"
BLOCK_ENDINGS = (FENCE, CLOSING_TAG)
"""No line inside a block can start with one of these."""
ANSWER_LABEL = {"deduction": "output", "abduction": "input", "induction": "python"}


def block(label: str, text: str) -> str:
    return f"{FENCE}{label}\n{text}\n{FENCE}"


def blocks(reply: str) -> dict[str, str]:
    """The first closed block of each label. A fence counts only at the start of a line."""
    found: dict[str, str] = {}
    label: str | None = None
    lines: list[str] = []
    for line in reply.replace("\r\n", "\n").split("\n"):
        if not line.startswith(FENCE):
            lines.append(line)
        elif label is None:
            label, lines = line[len(FENCE) :].strip().lower(), []
        else:
            found.setdefault(label, "\n".join(lines).strip("\n"))
            label = None
    return found


def with_last_block_closed(reply: str) -> str:
    """For a turn that the model itself ended. A block with nothing in it stays open."""
    reply = reply.rstrip()
    return reply if reply.rpartition("\n")[2].startswith(FENCE) else f"{reply}\n{FENCE}"


def answer_section(reply: str) -> str:
    """What stands in the answer tags that follow the thinking, or nothing if the tags are out of order."""
    _, thought, rest = reply.partition("</think>")
    before, opened, rest = rest.partition("<answer>")
    answer, closed, _ = rest.rpartition(CLOSING_TAG)
    return answer.strip() if thought and opened and closed and not before.strip() else ""


def read_triplet(reply: str, type: str) -> Task | None:
    found = blocks(reply)
    program = found.get("python", "").rstrip()
    if not program or "input" not in found:
        return None
    return Task(type=type, program=program, inputs=[found["input"].strip()])


def read_induction(reply: str, program: str, count: int) -> Task | None:
    """One argument list on each line. Lines past `count` are ignored."""
    found = blocks(reply)
    inputs = [line.strip() for line in found.get("inputs", "").split("\n") if line.strip()]
    if len(inputs) < count or not found.get("message", "").strip():
        return None
    return Task(type="induction", program=program, inputs=inputs[:count], message=found["message"].strip())


def read_answer(reply: str, type: str) -> str | None:
    """Only an argument list may be empty."""
    answer = blocks(reply).get(ANSWER_LABEL[type])
    return answer if type == "abduction" or (answer and answer.strip()) else None
