"""Whether a study file may continue the study that a folder holds."""

from study.record.live_record import LiveRecord
from study.spec.changes import changed_inputs, changed_settings
from study.spec.plan import Plan
from trainables.errors import InputError


def adopt(record: LiveRecord, plan: Plan) -> None:
    """Refuse a plan whose trials could not be compared with the recorded ones. Arms may come and go."""
    identity = plan.identity()
    if record.trials:
        stored = record.notes["identity"]
        changes = changed_inputs(stored, identity)
        for name in stored["arms"].keys() & identity["arms"].keys():
            changes += changed_settings(stored["arms"][name], identity["arms"][name])
        if any(change.startswith("data.fit_share") for change in changes):
            changes.append("note that an arm with dfr sets data.fit_share to 0.5 unless the file gives it")
        if changes:
            raise InputError(
                f"This folder holds a different study: {'; '.join(sorted(set(changes)))}. "
                "Undo that, or give a new --out folder."
            )
        identity |= {part: stored[part] | identity[part] for part in ("arms", "code")}
    done = max(len(record.searched(name)) for name in plan.arms)
    if done > plan.file.search.trials:
        raise InputError(
            f"search.trials: an arm has had {done} trials already, and all get the same. Use {done} or more."
        )
    record.note("identity", identity)
