"""The study's own copy of the user's plug-ins."""

from pathlib import Path

from study.record.folder import StudyFolder
from trainables import plugins
from trainables.storage.transfer import on_this_machine


def use_stored_code(folder: StudyFolder) -> Path | None:
    """Import plug-ins from the copy from now on. Returns where it is on this machine, if the study has any."""
    code = on_this_machine(folder.code, "the study's plug-ins") if folder.code.exists() else None
    plugins.search_in([code] if code else [])
    return code
