"""Reading what earlier releases stored. Nothing else in fairtrial knows an earlier format.

Each stored document says its own format, and is brought up to date as it is read. So reading a folder never writes to
it, and a folder may hold documents of several formats. Each function takes and returns JSON values.
"""

from trainables.errors import InputError
from trainables.storage import format_1_defaults
from trainables.storage.format_1_defaults import Values

# Of study files, study folders, run folders, exports and model cards.
FORMAT = 2
# The runs of a format-1 round kept no predictions, and its intervals left the test images out.
SEEDS_ONLY = {"covers": "seeds", "margin": None}

NATIVE_KERNELS_NOTICE = (
    "The 'native' kernels of fairtrial 0.1 no longer exist. Training now uses 'eager' ones, "
    "so its numbers will round differently."
)
_HARDWARE = ("precision", "threads", "kernels")
_DATA_PATHS = ("path", "reference", "labelled")


def require_format(place: object, found: float) -> None:
    if found > FORMAT:
        raise InputError(f"{place} has format {found}, and this fairtrial reads up to {FORMAT}. Upgrade fairtrial.")


def migrate_study_file(content: Values) -> tuple[Values, list[str]]:
    """Also returns what the user must be told. A file that names no format may be of any."""
    train, data, search = content.get("train"), content.get("data"), content.get("search") or {}
    if content.get("format_version") == 1 and isinstance(search, dict):
        content = content | {"search": {"sampler": format_1_defaults.FILE["search"]["sampler"]} | search}
    if content.get("format_version") == 1 and isinstance(data, dict):
        content = content | {"data": format_1_defaults.data_defaults(str(content.get("task")), data) | data}
    if content.get("format_version", 1) != 1 or not isinstance(train, dict) or train.get("kernels") != "native":
        return content, []
    # With native kernels, `auto` meant float32.
    precision = {"precision": "float32"} if train.get("precision", "auto") == "auto" else {}
    return content | {"train": train | precision | {"kernels": "eager"}}, [NATIVE_KERNELS_NOTICE]


def migrate_card(card: Values, place: object) -> Values:
    """`model.json`."""
    if _is_current(card, place):
        return card
    defaults = format_1_defaults.TASKS.get(card["task"], {}).get("model", {})
    return card | {"format": FORMAT, "model": defaults | card["model"], "trained_in_format": 1}


def data_defaults_of_card(card: Values, data: Values) -> Values:
    """Those that decided a saved model's splits, where today's differ."""
    first = card.get("trained_in_format", card.get("format", 1)) == 1
    return format_1_defaults.data_defaults(card["task"], data) if first else {}


def migrate_summary(summary: Values, place: object) -> Values:
    if _is_current(summary, place):
        return summary
    earlier = [each | SEEDS_ONLY for each in summary["earlier_rounds"]]
    return summary | (SEEDS_ONLY if summary["round"] else {}) | {"format": FORMAT, "earlier_rounds": earlier}


def migrate_run(run: Values, place: object) -> Values:
    """`run.json`, which had the settings that differ from their defaults, by dotted names, beside the hardware."""
    if _is_current(run, place):
        return run
    settings = dict(run["settings"])
    hardware, notices = _hardware({key: settings.pop(key) for key in ("device", *_HARDWARE)})
    config: Values = {
        "seed": 0,
        "model": {},
        "train": {},
        "regularizers": {name: {} for name in settings.pop("methods")},
    }
    for key, value in settings.items():
        # A plug-in's name has a dot of its own.
        method = next((name for name in config["regularizers"] if key.startswith(f"regularizers.{name}.")), None)
        section = config["regularizers"][method] if method else config
        *sections, name = key.removeprefix(f"regularizers.{method}.").split(".")
        for part in sections:
            section = section.setdefault(part, {})
        section[name] = value
    inputs = {"contents": run["contents"], "code": run["code"]}
    notices += _frozen_statistics(config["model"]) + _unchecked_plugins(
        [config["task"], *config["regularizers"]], run["code"]
    )
    migrated = {"config": _resolved(config, hardware), "hardware": hardware, "inputs": inputs, "notices": notices}
    return migrated | {"data_defaults": format_1_defaults.data_defaults(config["task"], config["data"])}


def migrate_notes(notes: Values, place: object) -> Values:
    """`journal/notes.json`."""
    if _is_current(notes, place):
        return notes
    # A launch that ended before its first trial has left nothing to keep.
    if "versions" not in notes:
        return {}
    identity, (hardware, notices) = notes["identity"], _hardware(notes["hardware"])
    file = _filled(migrate_study_file(notes["file"])[0], format_1_defaults.FILE)
    file["search"]["metric"] = identity["arms"]["baseline"]["search.metric"]
    # An arm's fixed settings were flattened, so only its ranges and choices are sections.
    spaces = {
        arm: {key: value for key, value in settings.items() if isinstance(value, dict)}
        for arm, settings in identity["arms"].items()
    }
    methods = (method for arm in file.get("arms", {}).values() for method in arm)
    notices += _frozen_statistics(file.get("model", {})) + _unchecked_plugins(
        [file["task"], *methods], identity["code"]
    )
    launch = {
        "file": file,
        "hardware": hardware,
        "inputs": {"contents": identity["contents"], "code": identity["code"]},
        "spaces": spaces,
        **{key: notes[key] for key in ("code", "data", "commands", "versions")},
    }
    rounds = [each | SEEDS_ONLY for each in notes.get("rounds", [])]
    summary = notes.get("summary") and migrate_summary(notes["summary"], place)
    data_defaults = format_1_defaults.data_defaults(file["task"], file["data"])
    file["data"] = data_defaults | file["data"]
    return {"launch": launch, "rounds": rounds, "summary": summary, "notices": notices, "data_defaults": data_defaults}


def migrate_trial(entry: Values, hardware: Values, place: object) -> Values:
    """`journal/N.json`. `hardware` is the study's, from its migrated notes."""
    if _is_current(entry, place):
        return entry
    trial = entry["trial"]
    suggestion = {"params": entry["params"], "distributions": entry["distributions"]}
    return trial | {"config": _resolved(trial["config"], hardware), "suggestion": suggestion}


def _is_current(document: Values, place: object) -> bool:
    found = document.get("format", 1)
    require_format(place, found)
    return found == FORMAT


def _hardware(hardware: Values) -> tuple[Values, list[str]]:
    if hardware["kernels"] == "native":
        return hardware | {"kernels": "eager"}, [NATIVE_KERNELS_NOTICE]
    return hardware, []


def _frozen_statistics(model: Values) -> list[str]:
    notice = (
        "In fairtrial 0.1, frozen layers went on updating their BatchNorm statistics. Now they do not, so further "
        "training is not comparable with what is stored here. Start a new folder."
    )
    return [notice] if model.get("freeze") else []


def _unchecked_plugins(names: list[str], copied: Values) -> list[str]:
    """Of a plug-in's defaults, format 1 has only its copy of the code. An installed module was not copied."""
    modules = {name.partition(":")[0] for name in names if ":" in name and ".py:" not in name}
    return [
        f"fairtrial 0.1 stored neither the code nor the defaults of {module}, so a change to them cannot be detected."
        for module in sorted(modules)
        if not any(file.startswith(module.replace(".", "/")) for file in copied)
    ]


def _resolved(config: Values, hardware: Values) -> Values:
    """A plug-in's defaults stay in its code, of which the folder has a copy."""
    methods = {
        name: _filled(settings or {}, format_1_defaults.METHODS.get(name, {}))
        for name, settings in config["regularizers"].items()
    }
    data = {key: value for key, value in config["data"].items() if key not in _DATA_PATHS}
    train = {key: value for key, value in config["train"].items() if (key, value) != ("lr", None)}
    train |= {key: hardware[key] for key in _HARDWARE}
    config = config | {"data": data, "train": train, "regularizers": methods}
    if config["task"] not in format_1_defaults.TASKS:
        return config
    config = _filled(config, format_1_defaults.TASKS[config["task"]])
    return _filled(config, format_1_defaults.dependent_defaults(config))


def _filled(values: Values, defaults: Values) -> Values:
    filled = dict(values)
    for key, default in defaults.items():
        value = values.get(key, default)
        filled[key] = _filled(value, default) if isinstance(value, dict) and isinstance(default, dict) else value
    return filled
