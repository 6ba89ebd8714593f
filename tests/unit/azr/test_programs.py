import pytest

from rollbook.recipes.azr.programs import traits

SUM = "def f(x):\n    total = 0\n    for n in x:\n        total += n\n    return total"


@pytest.mark.parametrize(
    "disguise",
    [
        SUM.replace("total", "acc").replace("(x)", "(items)").replace("in x", "in items"),
        SUM.replace("    total = 0", '    """Adds."""\n\n    total=(0)  # start'),
        SUM.replace("= 0", "= 0x" + "f" * 5000),
    ],
)
def test_names_comments_literals_and_layout_make_no_new_program(disguise):
    assert traits(disguise) == traits(SUM)


def test_programs_that_differ_have_different_forms():
    bodies = [
        "x[1:]",
        "x[:1]",
        "x['1':]",
        "x + y",
        "y + x",
        "x - y",
        "max(x)",
        "min(x)",
        "x.a",
        "x.b",
    ]
    bodies += ["[x, [y]]", "[[x], y]", "[[x, y]]", "1", "1.0", "True"]
    assert len({traits(f"def f(x, y):\n    return {body}").form for body in bodies}) == len(bodies)


def test_complexity_counts_statements_and_expressions():
    assert traits("def f(x):\n    return x").complexity == 3
    assert traits("def f(x):\n    return x + 1").complexity == 5


@pytest.mark.parametrize(
    "body",
    ["return 5", "x = 3\nreturn x * 2", "print(x)\nreturn 'a'", "y = x\nreturn 1", "return 1\nreturn x"],
)
def test_an_input_that_cannot_reach_the_result_is_ignored(body):
    assert traits("def f(x):\n    " + body.replace("\n", "\n    ")).ignores_input


@pytest.mark.parametrize(
    "body",
    [
        "return x",
        "x = x + 1\nreturn x",
        "if x:\n    return 1\nreturn 2",
        "r = []\ny = r\ny.append(x)\nreturn r",
        "r = []\n_ = r.append(x)\nreturn r",
        "r = []\nprint(r.append(x))\nreturn r",
        "def g():\n    return y\ny = x\nreturn g()",
        "y = (z := x)\nreturn z",
        "return locals()['x']",
        "return f'{x}'",
    ],
)
def test_an_input_that_may_reach_the_result_is_used(body):
    assert not traits("def f(x):\n    " + body.replace("\n", "\n    ")).ignores_input


def test_a_deep_or_unreadable_program_is_still_appraised():
    assert traits("def f(x):\n    return " + "+".join(["x"] * 900)).complexity > 900
    assert traits("def f(x) ->> 3").form != traits("def f(y) ->> 3").form
