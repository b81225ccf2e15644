"""Confirm rounds.

Looking again at a comparison after changing it inflates false verdicts. So any change starts a new round,
on seeds that the study has not used.
"""

from collections.abc import Mapping
from itertools import count, islice

from study.record.journal import Journal
from study.record.trial import Round, Trial
from study.search.gp import search_seeds
from study.spec.plan import Plan
from trainables.training.randomness import derive_seed


def current_round(journal: Journal, plan: Plan, best: Mapping[str, Trial | None]) -> Round:
    """The last round if it asks the same question, or else a new one."""
    rounds = journal.notes.rounds
    used = {*search_seeds(plan.file.seed), *(seed for earlier in rounds for seed in earlier.seeds)}
    wanted = Round(
        number=len(rounds) + 1,
        seeds=_fresh_seeds(plan.file.seed, used, plan.file.confirm.seeds),
        settings={arm: trial.params if trial else None for arm, trial in best.items()},
        metric=plan.verdict_metric,
        margin=plan.margin,
        compare=sorted(list(pair) for pair in plan.file.confirm.compare),
    )
    if rounds:
        last = rounds[-1]
        # A round that covers seeds only has no margin, and stands until the file asks for one.
        asked = {"settings", "metric", "compare"} | (
            {"margin"} if last.covers != "seeds" or plan.file.confirm.margin else set()
        )
        if len(last.seeds) == len(wanted.seeds) and last.model_dump(include=asked) == wanted.model_dump(include=asked):
            return last
    journal.note(rounds=[*rounds, wanted])
    return wanted


def _fresh_seeds(study_seed: int, used: set[int], wanted: int) -> list[int]:
    # Counting up from a hashed start keeps studies with neighbouring seeds from sharing confirm seeds.
    return list(islice((seed for seed in count(derive_seed(study_seed, "confirm")) if seed not in used), wanted))
