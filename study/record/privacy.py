"""What may be said of a study outside its own location. An image's name may be a patient's."""

import re
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from study.record.trial import Trial
from study.spec.study_file import StudyFile
from trainables.data.files.listing import IMAGE_SUFFIXES

WITHHELD = "(withheld, since it may name an image)"
IMAGE_NAME = rf"\S({'|'.join(map(re.escape, sorted(IMAGE_SUFFIXES)))})\b"


@dataclass(frozen=True)
class Audience:
    file: StudyFile
    # Whether what is written for it leaves the study's location.
    outside: bool

    @property
    def sees_images(self) -> bool:
        return not self.outside or self.file.privacy.share_images

    def text(self, text: str) -> str:
        """A name may have spaces, so a line that has one is withheld whole, but for the kind of error."""
        if self.sees_images:
            return text
        paths = [PurePath(path) for key in ("path", "reference", "labelled") if (path := self.file.data.get(key))]
        # A table's images lie beside it.
        folders = {str(path.parent if path.suffix else path).removeprefix("s3:/") for path in paths}
        named = re.compile(
            "|".join([IMAGE_NAME, r"data\.exclude", *(rf"{re.escape(each)}/" for each in folders)]), re.I
        )

        def shown(line: str) -> str:
            if not named.search(line) or re.fullmatch(r'\s*File ".*\.py", line \d+.*', line):
                return line
            return (found[0] if (found := re.match(r"[\w.]*(Error|Exception): ", line)) else "") + WITHHELD

        return "\n".join(map(shown, text.split("\n")))

    def data(self, settings: dict[str, Any]) -> dict[str, Any]:
        """Rows may be excluded by their images' or their patients' names."""
        if self.sees_images or not settings.get("exclude"):
            return settings
        label = (settings.get("label_column") or "label").lower()
        exclude = {name: cells if name.lower() == label else [WITHHELD] for name, cells in settings["exclude"].items()}
        return settings | {"exclude": exclude}

    def trial(self, trial: Trial) -> Trial:
        """A copy, so it stays as it is while the driver goes on."""
        trial = trial.model_copy()
        trial.config = trial.config.model_copy(update={"data": self.data(trial.config.data)})
        trial.reason = trial.reason and self.text(trial.reason)
        return trial
