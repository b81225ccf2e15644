"""Confirm rounds.

Looking again at a comparison after changing it inflates false verdicts. So any change starts a new round,
on seeds that the study has not used.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from itertools import count, islice
from typing import TYPE_CHECKING

from search_spaces.space import Point
from study.record.record import Record
from study.record.trial import Trial
from study.spec.plan import Plan
from trainables.training.randomness import derive_seed

if TYPE_CHECKING:
    from study.record.live_record import LiveRecord


@dataclass(frozen=True)
class Round:
    number: int
    seeds: list[int]
    # Each arm's best setting. None if no trial of the arm completed.
    settings: dict[str, Point | None]
    metric: str
    compare: list[list[str]]


def recorded_rounds(record: Record) -> list[Round]:
    return [Round(**stored) for stored in record.notes.get("rounds", [])]


def current_round(record: "LiveRecord", plan: Plan, best: Mapping[str, Trial | None]) -> Round:
    """The last round if it asks the same question, or else a new one."""
    rounds = recorded_rounds(record)
    used = {plan.file.seed, *(seed for earlier in rounds for seed in earlier.seeds)}
    wanted = Round(
        number=len(rounds) + 1,
        seeds=_fresh_seeds(plan.file.seed, used, plan.file.confirm.seeds),
        settings={arm: trial.params if trial else None for arm, trial in best.items()},
        metric=plan.verdict_metric,
        compare=sorted(list(pair) for pair in plan.file.confirm.compare),
    )
    for last in rounds[-1:]:
        if len(last.seeds) == len(wanted.seeds) and replace(wanted, number=last.number, seeds=last.seeds) == last:
            return last
    record.note("rounds", [asdict(each) for each in (*rounds, wanted)])
    return wanted


def _fresh_seeds(study_seed: int, used: set[int], wanted: int) -> list[int]:
    # Counting up from a hashed start keeps studies with neighbouring seeds from sharing confirm seeds.
    return list(islice((seed for seed in count(derive_seed(study_seed, "confirm")) if seed not in used), wanted))
