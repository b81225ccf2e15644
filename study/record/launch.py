"""What a study notes about itself at each launch, for exports and the report."""

import platform
import shlex
import sys
from dataclasses import asdict
from importlib.metadata import version

from study.record.folder import StudyFolder
from study.record.live_record import LiveRecord
from study.record.servers import split_password
from study.record.stored_code import use_stored_code
from study.spec.plan import Plan
from trainables.storage.files import write_files

PACKAGES = ("fairtrial", "torch", "timm", "numpy", "pillow", "ray", "optuna", "mlflow")


def note_launch(record: LiveRecord, folder: StudyFolder, plan: Plan) -> None:
    write_files(folder.code, plan.code)
    # From here on the driver runs the copy too, whatever happens to the originals.
    use_stored_code(folder)
    file = plan.file.model_dump(mode="json", exclude_defaults=True)
    if file != record.notes.get("file"):
        record.note("summary", None)
    record.note("file", file)
    record.note("code", list(plan.code))
    record.note("data", asdict(plan.data.overview()))
    command = shlex.join(["fairtrial", *(split_password(argument)[0] for argument in sys.argv[1:])])
    versions = {"python": platform.python_version()} | {name: version(name) for name in PACKAGES}
    for key, now in {"commands": command, "versions": versions}.items():
        if [now] != (earlier := record.notes.get(key, []))[-1:]:
            record.note(key, [*earlier, now])
