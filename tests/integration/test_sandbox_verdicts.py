"""What the verifier accepts and refuses, through real workers."""

import pytest
import pytest_asyncio

from rollbook.errors import BadRequestError
from rollbook.sandbox.profiles import SandboxSettings
from rollbook.sandbox.verifier import Verifier
from tests.support.executor import IDENTITY, proposal, returning, submission

pytestmark = pytest.mark.asyncio(loop_scope="module")

POINT = "class P:\n    def __init__(self, x):\n        self.x = x\n"
SHAPES = f"""
import enum
from collections import namedtuple
from fractions import Fraction as F
{POINT}
class Tree:
    Alias = type
    class Node:
        pass
class Colour(enum.Enum):
    RED = 1
class Meta(type):
    pass
Pair = namedtuple('Pair', 'a b')
SECRET = 7
def helper():
    return 7
def frozenset():
    return 7
def f(*args, **kwargs):
    return 7
"""
RECORDS = """
from __future__ import annotations
import dataclasses, enum, functools, typing
from abc import ABC, abstractmethod
from collections.abc import Mapping
class Shape(ABC):
    @abstractmethod
    def area(self): ...
class Flag(enum.IntFlag):
    A = enum.auto()
    B = enum.auto()
@dataclasses.dataclass(frozen=True, order=True, slots=True)
class Box(Shape):
    side: int
    tags: tuple[str, ...] = dataclasses.field(default_factory=tuple)
    def area(self):
        return self.side ** 2
class Row(typing.NamedTuple):
    box: Box
@functools.singledispatch
def size(value):
    return 0
@size.register
def _(value: Mapping):
    return len(value)
@functools.lru_cache
def area(box):
    return box.area()
def f(x):
    box = Row(Box(x)).box
    return repr(box), dataclasses.asdict(box), area(box), size({1: 2}), Flag.A | Flag.B, isinstance(x, Shape)
"""


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def verifier():
    async with Verifier(1) as verifier:
        yield verifier


def importing(modules, expression):
    return f"import {modules}\n{returning(expression)}"


def doing(*lines):
    return "def f(x):\n" + "".join(f"    {line}\n" for line in lines)


@pytest.mark.parametrize(
    ("program", "output"),
    [
        (RECORDS, "('Box(side=2, tags=())', {'side': 2, 'tags': ()}, 4, 1, 3, False)"),
        (importing("collections", "collections.Counter('aab').most_common(x)"), "[('a', 2), ('b', 1)]"),
        (importing("collections", "collections.namedtuple('T', 'a')(x)"), "(2,)"),
        (importing("collections.abc", "isinstance([], collections.abc.Sized)"), "True"),
        (importing("copy, heapq", "copy.deepcopy(heapq.nlargest(x, [1, 2, 3]))"), "[3, 2]"),
        (importing("json", "json.loads(json.dumps({'a': x}, indent=1))"), "{'a': 2}"),
        (importing("re", r"re.sub(r'(\w)[[:a]', r'\1\1', 'xa\N{BULLET}')"), "'xx•'"),
        (importing("statistics", "statistics.mean([x, 3]), statistics.stdev([1, 2, 3])"), "(2.5, 1.0)"),
        (importing("unicodedata", "unicodedata.name('é')"), "'LATIN SMALL LETTER E WITH ACUTE'"),
        (importing("math, string", "string.Template('$a').substitute(a=math.floor(x))"), "'2'"),
        ("from math import *\nfrom operator import *\n" + returning("attrgetter('real')(isqrt(x))"), "1"),
        (returning("[len('é'.encode(c, 'replace')) for c in ('utf-16', 'ascii', 'latin-1')]"), "[4, 1, 1]"),
        (returning(r"'\N{BULLET}'.encode('ascii', 'namereplace')"), r"b'\\N{BULLET}'"),
        (returning("'\\ud800', x is 2, 'import os'"), "('\\ud800', True, 'import os')"),
        (returning("10 ** 5000"), hex(10**5000)),
        (returning("{'b', 10, 'a', 9, -1}"), "{-1, 9, 10, 'a', 'b'}"),
        (returning("hash((x, 1.0)) == hash((2, 1)), hash('a') == hash('a'), hash(x)"), "(True, True, 2)"),
        (doing("input, open, id, eval = x, 1, 2, 3", "return input + open + id + eval"), "8"),
        (doing("rows = [[], []]", "return len({id(row) for row in rows * x})"), "2"),
        (POINT + returning("len({P(1), P(1)}), vars(P(x)), P(x).__class__.__name__"), "(2, {'x': 2}, 'P')"),
        (doing("for _ in range(20_000):", "    print('a' * 1000)", "return x"), "2"),
        (
            doing("try:", "    1 / 0", "except ZeroDivisionError as e:", "    return str(e)"),
            "'division by zero'",
        ),
        (IDENTITY + "\nif __name__ == '__main__':\n    print(f(input()))", "2"),
        ("repr = len = type = None\nglobals()['__builtins__'].clear()\n" + returning("[x]"), "[2]"),
        (doing("return 0 if x > 900 else f(x + 1)"), "0"),
    ],
    ids=lambda text: text[-40:],
)
async def test_ordinary_programs_are_valid(verifier, program, output):
    verdict = await verifier.validate(proposal(program, "2", type="deduction"))
    assert (verdict.detail, verdict.outputs) == ("", [output])
    assert (await verifier.verify(submission("deduction", program, ["2"], [output], output))).ok


REFUSED = {
    "forbidden": [
        doing("if not x:", "    import os", "return x"),
        "from . import a\n" + IDENTITY,
        returning("eval('1')"),
        returning("globals()['__builtins__']['__imp' + 'ort__']('time').time() > 0"),
        importing("statistics", "statistics.random.random() < 2"),
        importing("collections", "collections._sys.maxsize"),
        "from typing import sys\n" + IDENTITY,
        returning("len(().__class__.__base__.__subclasses__())"),
        returning("len(getattr(object, '__subcl' + 'asses__')())"),
        returning("len(vars(type)['__subclasses__'](object))"),
        returning("'{0.gi_frame.f_lineno}'.format(i for i in [])"),
        importing("operator", "len(operator.attrgetter('__builtins__')(f))"),
        importing(
            "typing", "len(typing.get_type_hints(type('A', (), {'__annotations__': {'a': 'open(0)'}}), {}))"
        ),
    ],
    "error": [
        importing("re", "object.__getattribute__(re.sub, '__globals__')['enum'].sys.maxsize"),
        importing("string", "string.Formatter().get_field('0.__self__.open', [len], {})[0].__name__"),
        importing(
            "functools, re",
            "vars(functools.wraps(re.sub, ['__globals__'])(functools.partial(f)))['__globals__']['enum']",
        ),
        importing("re", "'{0.__globals__[enum].sys.path}'.format(re.sub)"),
        doing("raise KeyboardInterrupt"),
        doing("class E(Exception):", "    __str__ = None", "raise E"),
        returning("'a'.encode('no such codec')"),
    ],
    "nondeterministic": [
        *(returning(f"{source} % {n}") for source in ("id(x)", "hash('a')") for n in (2, 3, 10)),
        *(returning(f"list(set({words!r}))") for words in ("ab", "abc", ["hello", "world"])),
        returning("hash(None) & 1"),
        returning("hash((1, float('nan'))) & 1"),
        returning("id([]) < id({})"),
        returning("str(object()), str(f)"),
        POINT + returning("repr(P(1))[-2]"),
        POINT + returning("[p.x for p in {P(1), P(2)}]"),
        returning("1 // (id(x) % 2)"),
    ],
    "memory": [
        doing("try:", "    'a' * 10**11", "except MemoryError:", "    return x"),
        doing(
            "try:",
            "    pass",
            "except OSError:",
            "    pass",
            "else:",
            "    [x] * 10**11",
            "finally:",
            "    return x",
        ),
        doing(
            "import contextlib", "with contextlib.suppress(Exception), bytes(10**11):", "    pass", "return x"
        ),
        doing(
            "a = []", "try:", "    while True:", "        a = [a, x]", "except BaseException:", "    return x"
        ),
    ],
    "timeout": [
        doing(
            "while True:",
            "    try:",
            "        while True: pass",
            "    except BaseException:",
            "        return x",
        ),
        importing("re", "re.match('(a+)+b', 'a' * 99)"),
        doing("while True:", "    print('a' * 1000)"),
    ],
    "too_large": [
        returning("1 << 10**7"),
        returning("[[[[0] * 999] * 999] * 999] * 999"),
        returning("'é' * 140_000"),
        importing("decimal", "decimal.Decimal('1e999999')"),
        doing("for _ in range(5000):", "    x = [x]", "return x"),
    ],
    "unsupported_value": [
        doing("a = []", "a.append(a)", "return a"),
        POINT + returning("[P(x)]"),
        returning("{type('L', (list,), {'__hash__': lambda self: 1})()}"),
        returning("type('A', (), {'__class__': int, '__repr__': lambda self: '2'})()"),
    ],
    "syntax": [
        "",
        "f = 3",
        "def f(x):\n    return \0",
        returning("(" * 5000),
        returning("-" * 50_000 + "x"),
        "return 1",
    ],
}


@pytest.mark.parametrize(
    ("reason", "program"),
    [(reason, program) for reason, programs in REFUSED.items() for program in programs],
    ids=lambda text: ascii(text[-40:]),
)
async def test_unsound_programs_are_refused(verifier, reason, program):
    job = proposal(program, "2", memory_mb=32, cpu_seconds=0.1 if reason == "timeout" else None)
    verdict = await verifier.validate(job)
    assert (verdict.ok, verdict.reason, verdict.outputs) == (False, reason, []), verdict.detail


async def test_a_detail_is_short_printable_and_free_of_addresses(verifier):
    program = doing("raise ValueError(repr(f) + '\\ud800\\x1b[2J\\n' + 'a' * 10**6)")
    detail = (await verifier.validate(proposal(program, "1"))).detail
    assert detail.startswith("ValueError: <function f at ...>")
    assert detail.isprintable() and len(detail) <= 300


async def test_the_module_list_is_a_setting(verifier):
    assert (await verifier.validate(proposal(importing("zlib", "x"), "1", modules=["zlib"]))).ok
    assert (
        await verifier.validate(proposal(importing("math", "x"), "1", modules=["zlib"]))
    ).reason == "forbidden"


@pytest.mark.parametrize(
    "answer",
    [
        *("", "1, b=2,", "*[1], **{'a': -2 ** 3}", "'ab'[::-1] * 2", "list(range(3)), set(), bytes(2), -inf"),
        *("P(P(1)), Pair(1, b=2), Colour.RED, Colour(1)", "defaultdict(list), collections.deque([math.inf])"),
        "Fraction(1, 3), Decimal('1.5'), Counter('aab'), frozenset()",
        "F(1, 2), Tree.Node(), math.pi, dict(zip('ab', reversed([1, 2])))",
    ],
)
async def test_an_abduction_answer_may_build_data(verifier, answer):
    assert (await verifier.verify(submission("abduction", SHAPES, ["0"], ["7"], answer))).ok
    assert (await verifier.validate(proposal(SHAPES, answer, type="abduction"))).ok


@pytest.mark.parametrize(
    "answer",
    [
        *(
            "f()",
            "helper()",
            "helper",
            "SECRET",
            "lambda: 7",
            "[i for i in 'a']",
            "i for i in 'a'",
            "(y := 7)",
        ),
        *(
            "f'{7}'",
            "sum([7])",
            "'a'.upper()",
            "P(1).x",
            "P.__init__",
            "P",
            "[P][0](1)",
            "defaultdict(helper)",
        ),
        *(
            "Meta('A', (), {})",
            "Colour.mro()",
            "Tree.Alias('A', (), {})",
            "F.from_float(0.5)",
            "pi",
            "math.sqrt(49)",
            "1 if 1 else 2",
            "1)(2",
            "1), (2",
            "1) #",
            "a=1, a=1",
        ),
    ],
)
async def test_an_abduction_answer_may_do_nothing_else(verifier, answer):
    assert (
        await verifier.verify(submission("abduction", SHAPES, ["0"], ["7"], answer))
    ).reason == "malformed"


async def test_a_task_whose_own_input_is_no_answer_is_valid_only_for_deduction(verifier):
    program, arguments = returning("x(1)"), "lambda n: n + 1"
    assert (await verifier.validate(proposal(program, arguments, type="deduction"))).outputs == ["2"]
    assert (await verifier.validate(proposal(program, arguments, type="abduction"))).reason == "malformed"


@pytest.mark.parametrize(
    ("first", "second", "differ"),
    [
        *[("2", other, False) for other in ("2", "1 + 1", "x=2", "2, 0", "2.0")],
        ("{'a', 'b'}", "set('ba')", False),
        ("P(2)", "P(x=1 + 1)", False),
        ("lambda: 1", "(lambda : 1)", False),
        *[(first, second, True) for first, second in [("1", "True"), ("P(1)", "P(2)"), ("len", "abs")]],
        ("[1]", "[1, 0]", True),
    ],
)
async def test_induction_inputs_must_differ_by_value(verifier, first, second, differ):
    program = POINT + "def f(x, y=0):\n    return 1"
    verdict = await verifier.validate(proposal(program, first, second, type="induction"))
    assert verdict.reason == ("" if differ else "malformed")


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        (returning("x[0]"), ""),
        ("def f(x)", "syntax"),
        ("def g(x):\n    return x[0]", "syntax"),
        (
            "import re\n" + doing("re.Scanner.n = getattr(re.Scanner, 'n', 0) + 1", "return re.Scanner.n"),
            "wrong",
        ),
        ("class N(int):\n    __eq__ = lambda a, b: True\n" + returning("N(0)"), "wrong"),
        ("class N(int):\n    __repr__ = lambda a: '1'\n" + returning("N(0) if x[0] == 1 else 2"), "wrong"),
    ],
)
async def test_induction_answers(verifier, answer, reason):
    program = "from collections import deque\n" + returning("x[0]")
    job = submission("induction", program, ["deque([1])", "deque([2])"], ["1", "2"], answer)
    assert (await verifier.verify(job)).reason == reason


@pytest.mark.parametrize(
    "arguments", ["math.pi", "string.digits", "collections.deque([1])", "[Fraction(n, 2) for n in (1, 2)]"]
)
async def test_an_induction_answer_need_not_import_what_the_inputs_use(verifier, arguments):
    program = "import collections, math, string\nfrom fractions import Fraction\n" + IDENTITY
    outputs = (await verifier.validate(proposal(program, arguments, type="induction"))).outputs
    assert (await verifier.verify(submission("induction", IDENTITY, [arguments], outputs, IDENTITY))).ok


@pytest.mark.parametrize(
    ("arguments", "reason"), [("collections._sys.maxsize", "forbidden"), ("os.sep", "error")]
)
async def test_an_input_gets_no_more_of_the_library_than_a_program(verifier, arguments, reason):
    assert (await verifier.validate(proposal(IDENTITY, arguments))).reason == reason


async def test_a_bool_does_not_spell_a_number(verifier):
    job = submission("deduction", IDENTITY, ["1"], ["1"], "Fraction(True)")
    assert (await verifier.verify(job)).reason == "malformed"


@pytest.mark.parametrize(("type", "count"), [("deduction", 2), ("abduction", 0), ("induction", 101)])
async def test_the_wrong_number_of_inputs_is_malformed(verifier, type, count):
    assert (
        await verifier.validate(proposal(IDENTITY, *map(str, range(count)), type=type))
    ).reason == "malformed"


@pytest.mark.parametrize(
    ("type", "outputs"), [("guess", ["1"]), ("", ["1"]), ("deduction", []), ("deduction", ["f("])]
)
async def test_a_bad_job_gets_no_verdict(verifier, type, outputs):
    with pytest.raises(BadRequestError):
        await verifier.verify(submission(type, IDENTITY, ["1"], outputs, "1"))


@pytest.mark.parametrize(
    ("script", "reason", "printed"),
    [
        ("print(eval(input()))", "", "42\n"),
        ("import sys\nsys.stdout.buffer.write(sys.stdin.buffer.read())\nsys.exit(0)", "", "6*7\né"),
        ("if __name__ == '__main__':\n    print(len(open(0).read()))", "", "5\n"),
        ("import hashlib\nprint(hashlib.md5(b'').hexdigest()[:4])", "", "d41d\n"),
        (
            "import random, time\nrandom.seed(0)\nprint(random.randrange(100), time.time() > 0)",
            "",
            "49 True\n",
        ),
        ("import datetime\nprint(datetime.datetime.strptime('2020', '%Y').year)", "", "2020\n"),
        ("print('so far')\nassert False", "error", "so far\n"),
        ("raise SystemExit(3)", "error", ""),
        ("while True:\n    print('a' * 99, end='')", "too_large", "a" * 100),
        ("print('a' * 101)", "too_large", "a" * 100),
        ("import socket", "forbidden", ""),
    ],
    ids=lambda text: text[:30],
)
async def test_scripts_read_standard_input_and_print_within_a_limit(verifier, script, reason, printed):
    profile = SandboxSettings(profile="benchmark", output_bytes=100).resolve()
    outcome = await verifier.pool.run_script(script, "6*7\né", profile)
    assert (outcome.reason, outcome.output) == (reason, printed), outcome.detail


async def test_random_numbers_in_a_benchmark_repeat(verifier):
    first, second = [
        await verifier.pool.run_script("import random\nprint(random.random())") for _ in range(2)
    ]
    assert 0 < float(first.output) == float(second.output)
