"""The defaults of format 1, which stored only what the user wrote. They must never follow a later change."""

from typing import Any

Values = dict[str, Any]

_DATA: Values = {**dict.fromkeys(("size", "channels", "bits")), "seed": 0}
_STATISTICS: Values = dict.fromkeys(("mean", "std"))
_HOLD_OUTS: Values = dict.fromkeys(("validation_images", "test_images"))
_CLASSES: Values = {
    **dict.fromkeys(("classes", "group_by_class", "validation_per_class", "test_per_class", "image_column")),
    "crop_share": 1.0,
}
_CUTS: Values = dict.fromkeys(("shortcut", "fit_share", "long_tail", "reference_per_class"))
_MODEL: Values = {
    "name": "small_cnn",
    "pretrained": None,
    "weights": None,
    "drop_path": 0.0,
    "freeze": [],
    "options": {},
}
_TRAIN: Values = {
    **{"epochs": 10, "steps_per_epoch": None, "batch_size": 128, "optimizer": "sgd", "momentum": 0.9},
    **{"weight_decay": 5e-4, "schedule": "cosine", "warmup_epochs": 0.0, "clip_norm": 10.0, "select": "last"},
    "augment": {"shift": 0, "flip": False, "resized_crop": None, "enlarge": 0.0, "erase": 0.0},
}

TASKS: dict[str, Values] = {
    "classification": {"data": _DATA | _STATISTICS | _CLASSES | _CUTS, "model": _MODEL, "train": _TRAIN},
    "multilabel": {"data": _DATA | _STATISTICS | _HOLD_OUTS | {"crop_share": 1.0}, "model": _MODEL, "train": _TRAIN},
    "segmentation": {
        "data": _DATA | _STATISTICS | _HOLD_OUTS | {"fit_within": None},
        "model": _MODEL | {"neck_width": 256, "head_width": 128},
        "train": {
            **_TRAIN,
            **{"batch_size": 8, "loss_divisor": "labelled_pixels"},
            "augment": {"scale": [1.0, 1.0], "flip": False, "jitter": False, "max_class_share": None},
        },
    },
    "reid": {
        "data": _DATA | _STATISTICS | dict.fromkeys(("validation_identities", "test_identities")),
        "model": _MODEL | {"pooling": "max_and_mean", "last_stride": 2, "mirror": None},
        "train": {
            **_TRAIN,
            **{"batch_size": 64, "optimizer": "adam", "samples_per_identity": 4, "label_smoothing": 0.1},
            **{"triplet_weight": 0.0, "cal_start": None},
        },
    },
    "generation": {
        "data": _DATA | _CLASSES | {"bias": None},
        "model": {"name": "small_gan", "options": {}, "width": None},
        "train": {
            **_TRAIN,
            **{"batch_size": 64, "optimizer": "adam", "momentum": 0.0, "weight_decay": 0.0, "schedule": "constant"},
            **{"clip_norm": None, "discriminator_lr": None, "discriminator_steps": 1},
            **{"average_decay": 0.99, "average_start": 100},
            "scoring": {"samples": 2000, "attribute_classifier": "small_cnn", "epochs": 3, "fid": False},
        },
    },
}

METHODS: dict[str, Values] = {
    "zero_input": {"alpha": 0.01, "input": "zero", "loss": "std", "warmup_epochs": 0.0, "head_pass": "joint"},
    **{name: {"tau": 1.0} for name in ("logit_adjust", "posthoc_adjust", "probe_correct", "tau_norm")},
    "class_weights": {"kind": "inverse", "power": 1.0, "start": 0.0},
    "resample": {"over": "class", "power": 1.0},
    "focal": {"gamma": 2.0},
    "ldam": {"margin": 0.5},
    "retrain_head": {"epochs": 10, "lr": 0.05},
    "group_dro": {"step_size": 0.01, "balance": True},
    "jtt": {"first_epochs": 1, "upweight": 20.0},
    "dfr": {"c": 1.0, "repeats": 20},
    "importance_weight": {
        **{"classifier": "small_cnn", "epochs": 3, "lr": 1e-3, "batch_size": 32, "folds": 3},
        **{"flatten": 1.0, "clip": None},
    },
}

FILE: dict[str, Values] = {"search": {"trials": 24, "sampler": "tpe", "prune": False}, "confirm": {"seeds": 5}}


def dependent_defaults(config: Values) -> Values:
    """Those that depend on other settings of `config`, or that apply only with some of their values."""
    task, data, train = config["task"], config["data"], config["train"]
    data_format, labelled = data["format"], task in ("classification", "generation")
    celeba = data_format == "celeba" and labelled
    rules: list[tuple[str, object, Values]] = [
        ("train", True, {"lr": 0.05 if train["optimizer"] == "sgd" else 1e-3}),
        ("train", train["schedule"] == "step", {"milestones": None, "gamma": 0.1}),
        ("train", train["schedule"] == "polynomial", {"power": 0.9}),
        ("train", train.get("triplet_weight"), {"triplet_margin": 0.3}),
        ("train", train.get("cal_start") is not None, {"cal_epsilon": 0.1}),
        ("data", data.get("long_tail") is not None, {"long_tail": {"ratio": 100.0, "head": None}}),
        ("data", data.get("shortcut") is not None, {"shortcut": {"strength": 0.95}}),
        ("data", data.get("bias"), {"bias": {"shares": None, "celeba": None, "size": None, "reference": 0.25}}),
        ("data", celeba, {"group_attribute": None}),
        ("data", celeba and not (data.get("bias") or {}).get("celeba"), {"attributes": ["Male"]}),
        (
            "data",
            labelled and data_format in ("parquet", "table", "cifar10", "cifar100"),
            {"group_column": "group", "label_column": None},
        ),
        ("data", data_format == "voc", {"year": None, "train_list": "train"}),
        ("data", (task, data_format) == ("multilabel", "table"), {"label_columns": None}),
        ("data", True, data_defaults(task, data)),
        ("data", (task, data_format) == ("segmentation", "folder"), {"classes": None, "void": 255}),
        ("data", task == "reid" and data_format in ("ccvid", "table"), {"clip_frames": 8, "clip_stride": 4}),
        (
            "regularizers",
            config["regularizers"].get("class_weights", {}).get("kind") == "effective",
            {"class_weights": {"beta": 0.9999}},
        ),
    ]
    defaults: Values = {}
    for section, applies, values in rules:
        if applies:
            defaults[section] = defaults.get(section, {}) | values
    return defaults


def data_defaults(task: str, data: Values) -> Values:
    """Those that read or split the data in another way than today's do."""
    hold_outs = {"classification": "equal", "generation": "equal", "multilabel": "covering", "segmentation": "covering"}
    defaults: Values = {"reduced_decoding": False} | ({"hold_out": hold_outs[task]} if task in hold_outs else {})
    if task in ("classification", "generation", "multilabel"):
        defaults["crop_share"] = 1.0
    if (task, data.get("format")) == ("multilabel", "table"):
        defaults |= {"label_separators": ";|,", "image_column": "path"}
    return defaults
