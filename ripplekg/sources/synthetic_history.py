"""The history of an invented organisation, as transactions. It describes nobody real."""

import random
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby
from operator import attrgetter
from typing import TypeVar

from ripplekg.messages import Event, Op
from ripplekg.times import DAY, SECOND, format_time, parse_time

T = TypeVar("T")
Tie = tuple[str, str]  # the relation and the object of a fact
Edit = tuple[Op, str, str, str]

ACCESS = "has access to"

_START = parse_time("2022-01-03")
_LONGEST = 3 * 365 * DAY  # so that a long history does not run into the future
_DEPARTMENTS = ("Engineering", "Finance", "Operations", "Research", "Sales")
_OFFICES = ("Aldmere", "Brevport", "Caldwick", "Dorvale")
_TITLES = ("Trainee", "Associate", "Specialist", "Senior Specialist", "Principal")
_BIRDS = "Auk Crane Dunlin Egret Finch Grebe Heron Ibis Jay Kite Lark Martin Owl Petrel Rook Swift"
_TOOLS = ("wiki", "tracker", "vault")
_SYLLABLES = "ba del fi gor ha jun ka lem mi nor o pel qui ras su tev ul vo wen zy"
_TEAM_SIZE = 12
_FORGOTTEN = 0.02  # the share of changes that nobody makes
_REMOTE = 0.15  # the share of people who are not based where their team is


@dataclass
class _Team:
    name: str
    department: str
    office: str
    lead: str
    systems: list[str]
    members: dict[str, None] = field(default_factory=dict)  # a set that keeps its order


class _Organisation:
    """Each kind of transaction is a method, which makes its changes and returns them."""

    def __init__(self, people: int, chance: random.Random) -> None:
        self._chance, self._size = chance, people
        self._ties: dict[str, dict[Tie, None]] = {}  # the live facts, by subject
        self._staff: list[str] = []  # without the leads, who stay
        self._team_of: dict[str, _Team] = {}
        self._teams = [self._new_team(n) for n in range(max(2, people // _TEAM_SIZE))]
        self._systems_made = 0

    def dump(self) -> list[Edit]:
        edits: list[Edit] = []
        for team in self._teams:
            ties = [("part of", team.department), ("led by", team.lead)]
            ties += [("sits at", team.office), *(("uses", one) for one in team.systems)]
            edits += self._edit(team.name, [], ties)
        for _ in range(self._size):
            edits += self.hire()
        return edits

    def transaction(self) -> list[Edit]:
        # Hires and leavers balance, so that the staff stays near its first size.
        fullness = len(self._staff) / self._size
        kinds = {
            self.hire: 25,
            self.leave: 25 * fullness**4 * (len(self._staff) > 1),
            self.move: 22,
            self.promote: 16,
            self.grant: 10,
            self.change_lead: 1,
            self.replace_system: 1,
        }
        while not (edits := self._chance.choices(list(kinds), list(kinds.values()))[0]()):
            pass
        return self._chance.sample(edits, len(edits))

    def hire(self) -> list[Edit]:
        person, team = self._new_name(), self._any(self._teams)
        self._staff.append(person)
        self._team_of[person], team.members[person] = team, None
        title = self._chance.choices(_TITLES, (4, 4, 2, 1, 0.3))[0]
        return self._edit(person, [], [*self._ties_in(team), ("has title", title)])

    def leave(self) -> list[Edit]:
        staff, place = self._staff, self._chance.randrange(len(self._staff))
        staff[place], staff[-1] = staff[-1], staff[place]
        person = staff.pop()
        del self._team_of.pop(person).members[person]
        return self._edit(person, list(self._ties[person]), [])

    def move(self) -> list[Edit]:
        person, team = self._any(self._staff), self._any(self._teams)
        if team is self._team_of[person]:
            return []
        del self._team_of[person].members[person]
        self._team_of[person], team.members[person] = team, None
        old = [tie for tie in self._ties[person] if tie[0] != "has title"]
        return self._edit(person, old, self._ties_in(team))

    def promote(self) -> list[Edit]:
        person = self._any(self._staff)
        old = [tie for tie in self._ties[person] if tie[0] == "has title"]
        rank = max((_TITLES.index(title) for _, title in old), default=0) + 1
        if rank == len(_TITLES):
            return []
        return self._edit(person, old, [("has title", _TITLES[rank])])

    def grant(self) -> list[Edit]:
        """Access to any team's system, from which nothing follows."""
        system = self._any(self._any(self._teams).systems)
        return self._edit(self._any(self._staff), [], [(ACCESS, system)])

    def change_lead(self) -> list[Edit]:
        team = self._any(self._teams)
        old, team.lead = team.lead, self._new_name()
        return self._replace_for_all(team, "led by", "reports to", old, team.lead)

    def replace_system(self) -> list[Edit]:
        team = self._any(self._teams)
        self._systems_made += 1
        old = team.systems.pop(0)
        team.systems.append(f"{team.name} {self._any(_TOOLS)} {self._systems_made}")
        return self._replace_for_all(team, "uses", ACCESS, old, team.systems[-1])

    def _replace_for_all(
        self, team: _Team, of_team: str, of_members: str, old: str, new: str
    ) -> list[Edit]:
        edits = self._edit(team.name, [(of_team, old)], [(of_team, new)])
        for person in team.members:
            edits += self._edit(person, [(of_members, old)], [(of_members, new)])
        return edits

    def _edit(self, subject: str, old: list[Tie], new: list[Tie]) -> list[Edit]:
        """Make the changes that have an effect, but for those that are forgotten."""
        ties = self._ties.setdefault(subject, {})
        ended = [t for t in old if t in ties and t not in new and self._remembers()]
        begun = [t for t in new if t not in ties and self._remembers()]
        self._ties[subject] = dict.fromkeys([*(t for t in ties if t not in ended), *begun])
        deletes: list[Edit] = [("delete", subject, *tie) for tie in ended]
        return [*deletes, *(("add", subject, *tie) for tie in begun)]

    def _ties_in(self, team: _Team) -> list[Tie]:
        office = self._any(_OFFICES) if self._chance.random() < _REMOTE else team.office
        return [
            ("member of", team.name),
            ("works in", team.department),
            ("reports to", team.lead),
            ("based at", office),
            *((ACCESS, system) for system in team.systems),
        ]

    def _new_team(self, number: int) -> _Team:
        birds = _BIRDS.split()
        lap, place = divmod(number, len(birds))
        name = f"Team {birds[place]}" + f" {lap + 1}" * bool(lap)
        systems = [f"{name} {tool}" for tool in _TOOLS[: self._chance.randint(1, len(_TOOLS))]]
        return _Team(name, self._any(_DEPARTMENTS), self._any(_OFFICES), self._new_name(), systems)

    def _new_name(self) -> str:
        while True:
            words = ("".join(self._chance.choices(_SYLLABLES.split(), k=k)) for k in (2, 4))
            if (name := " ".join(words).title()) not in self._ties:
                self._ties[name] = {}
                return name

    def _remembers(self) -> bool:
        return self._chance.random() >= _FORGOTTEN

    def _any(self, choices: list[T] | tuple[T, ...]) -> T:
        return self._chance.choice(choices)


def synthetic_history(
    transactions: int = 1500, seed: int = 0, people: int = 200
) -> Iterator[Event]:
    """A dump of the organisation, and then its transactions, each in a random order.

    They are hires, leavers, moves and promotions, single grants of access, and a few edits of a
    whole team. One change in fifty is forgotten.
    """
    organisation = _Organisation(people, random.Random(seed))
    step = min(DAY // 2, _LONGEST // max(transactions, 1) // SECOND * SECOND)
    for number in range(transactions + 1):
        edits = organisation.transaction() if number else organisation.dump()
        time = format_time(_START + number * step)
        for place, (op, subject, relation, object) in enumerate(edits):
            name = f"t{number}.{place}"
            event = Event(
                id=name, op=op, subject=subject, relation=relation, object=object, time=time
            )
            if number:
                event.transaction = f"t{number}"
            yield event


def leave_out(
    events: list[Event], op: Op = "delete", relation: str = ACCESS, before_end: int = 10
) -> tuple[list[Event], Event]:
    """The history without one change of this kind, and that change.

    It is taken from the latest transaction that makes five or more changes to one person, and that
    at least `before_end` others follow, none of them about that person.
    """
    later: set[str] = set()
    for count, (name, group) in enumerate(groupby(reversed(events), attrgetter("transaction"))):
        changes = list(group)
        subjects = {one.subject for one in changes}
        is_fit = name and len(changes) >= 5 and len(subjects) == 1 and subjects.isdisjoint(later)
        if is_fit and count >= before_end:
            for change in changes:
                if (change.op, change.relation) == (op, relation):
                    return [one for one in events if one is not change], change
        later |= subjects
    raise ValueError(f"no late transaction has a change of the kind {op} {relation!r}")
