"""What a study's record holds besides its trials."""

from typing import Any

from pydantic import BaseModel

from study.record.summary import Findings, Summary
from study.record.trial import Round
from study.spec.inputs import Inputs
from study.spec.study_file import StudyFile
from trainables.data.overview import Overview
from trainables.training.hardware import Hardware


class Launch(BaseModel):
    """The study as it was last launched."""

    file: StudyFile
    hardware: Hardware
    # These two keep what removed arms had, since an arm may return.
    inputs: Inputs
    # By arm, its ranges and choices.
    spaces: dict[str, dict[str, Any]]
    # By arm, how often it has started again with mended code.
    restarts: dict[str, int] = {}
    # The files in the study's copy of its plug-ins.
    code: list[str]
    data: Overview
    # Of every launch that differed from the one before it.
    commands: list[str]
    versions: list[dict[str, str]]


class CutShort(BaseModel):
    """A search that `search.hours` ended."""

    hours: float
    # For each arm.
    trials: int


class Notes(BaseModel):
    launch: Launch | None = None
    rounds: list[Round] = []
    # How long the study has run, in all its launches.
    seconds: float = 0.0
    cut_short: CutShort | None = None
    # None until the study has finished.
    summary: Summary | None = None
    # Those of the rounds in the last summary, while a changed study runs.
    set_aside: list[Findings] = []
    # What a migration has to tell the user.
    notices: list[str] = []
    # The defaults of `data` that the study began with, where today's differ. They stay in force.
    data_defaults: dict[str, Any] = {}

    @property
    def findings(self) -> list[Findings]:
        """Of every round that has been judged."""
        return self.summary.rounds() if self.summary else self.set_aside

    def findings_of(self, number: int) -> Findings | None:
        return next((each.model_copy(deep=True) for each in self.findings if each.round == number), None)
