"""The people and towns of a region, the pages about them, and the questions that those answer."""

from collections.abc import Iterator
from dataclasses import dataclass
from random import Random

_ONSETS = ("b", "br", "d", "dr", "f", "g", "h", "k", "l", "m", "n", "p", "r", "s", "t", "tr", "v", "z")
_VOWELS = ("a", "e", "i", "o", "u")
_ENDINGS = ("ck", "ld", "m", "n", "nd", "r", "rn", "s", "th", "x")
TRADES = (
    *("baker", "weaver", "potter", "sailor", "painter", "farmer", "teacher", "miner", "tailor", "doctor"),
    *("carpenter", "jeweller", "printer", "gardener", "brewer", "mason", "poet", "judge", "dancer", "hunter"),
)
GOODS = (
    *("cheese", "glass", "honey", "wool", "salt", "copper", "paper", "silk", "apples", "candles"),
    *("clocks", "boats", "bells", "carpets", "leather", "marble", "pepper", "rope", "tea", "lace"),
)
PEOPLE_IN_A_TOWN = 3


class Names:
    """Never gives a name twice, so regions that draw from one share no entity."""

    def __init__(self, random: Random) -> None:
        self._random = random
        self._given: set[str] = set()

    def new(self) -> str:
        while True:
            parts = (_ONSETS, _VOWELS, _ONSETS, _VOWELS, _ENDINGS)
            name = "".join(map(self._random.choice, parts)).capitalize()
            # A final s would be stemmed away, and make two names one search term.
            name += "k" * name.endswith("s")
            if name not in self._given:
                self._given.add(name)
                return name


@dataclass(frozen=True)
class Town:
    name: str
    river: str
    goods: str

    @property
    def page(self) -> str:
        return f"A town on the river {self.river}, known for its {self.goods}."


@dataclass(frozen=True)
class Person:
    name: str
    trade: str
    year: int
    town: Town

    @property
    def page(self) -> str:
        return f"A {self.trade}, born in {self.town.name} in {self.year}."


@dataclass(frozen=True)
class Question:
    text: str
    answer: str
    sentence: str
    """The answer as a sentence."""
    pages: tuple[str, ...]
    """The titles to look up, in order."""


@dataclass(frozen=True)
class Region:
    towns: list[Town]
    people: list[Person]

    @classmethod
    def invent(cls, people: int, names: Names, random: Random) -> "Region":
        towns = [
            Town(names.new(), names.new(), random.choice(GOODS)) for _ in range(people // PEOPLE_IN_A_TOWN)
        ]
        return cls(
            towns,
            [
                Person(names.new(), random.choice(TRADES), random.randrange(1700, 1900), random.choice(towns))
                for _ in range(people)
            ],
        )

    def pages(self) -> Iterator[dict[str, str]]:
        subjects: list[Town | Person] = [*self.towns, *self.people]
        return ({"title": subject.name, "text": subject.page} for subject in subjects)

    def questions(self, random: Random) -> list[Question]:
        """One about each person. Two in five need two searches."""
        return [random.choice(_questions_about(person)) for person in self.people]


def _questions_about(person: Person) -> list[Question]:
    name, town = person.name, person.town
    one, two = (name,), (name, town.name)
    return [
        Question(f"Where was {name} born?", town.name, f"{name} was born in {town.name}.", one),
        Question(
            f"In what year was {name} born?", str(person.year), f"{name} was born in {person.year}.", one
        ),
        Question(f"What was the trade of {name}?", person.trade, f"{name} was a {person.trade}.", one),
        Question(
            f"On which river is the birthplace of {name}?", town.river, f"It is on the {town.river}.", two
        ),
        Question(
            f"What is the birthplace of {name} known for?", town.goods, f"It is known for {town.goods}.", two
        ),
    ]
