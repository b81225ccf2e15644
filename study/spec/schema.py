"""The JSON Schema of study files, for editors. It is drawn from the classes that check them."""

from typing import Any

from pydantic import BaseModel

from search_spaces.presets import preset_names
from study.spec.arms import SHARED_SECTIONS
from study.spec.study_file import StudyFile
from trainables.plugins import PLUGIN_NAME
from trainables.regularizers import REGULARIZERS
from trainables.tasks import TASKS
from trainables.training.hardware import CHOSEN_ONCE

Schema = dict[str, Any]

TITLE = "A fairtrial study"
PLUGIN = {"type": "string", "pattern": f"^{PLUGIN_NAME}$"}
NUMBER = {"type": "number"}


def study_schema() -> Schema:
    schema = _of(StudyFile)
    methods = {
        name: _or_empty(_searchable(_of(method.Settings))) | {"description": (method.__doc__ or "").strip()}
        for name, method in REGULARIZERS.items()
    }
    own = {section: {"type": ["object", "null"]} for section in SHARED_SECTIONS}
    arm = {"type": "object", "properties": methods | own, "patternProperties": {PLUGIN["pattern"]: {}}}
    schema["properties"] |= {
        "task": {"anyOf": [{"enum": list(TASKS)}, PLUGIN]},
        "preset": {"enum": preset_names()},
        "arms": {"type": "object", "additionalProperties": arm | {"additionalProperties": False}},
    }
    return schema | {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": TITLE,
        "description": "Finds out whether a fairness method helps a vision model, and with which settings.",
        "properties": {key: _or_empty(inner) for key, inner in schema["properties"].items()},
        "anyOf": [
            {"required": ["task", "data"], "properties": {"data": {"required": ["format"]}}},
            {"required": ["preset"]},
        ],
        "allOf": [_for_task(name) for name in TASKS],
        "definitions": {"varying": _varying()},
    }


def _for_task(name: str) -> Schema:
    task = TASKS[name]
    sections = _of(task.Config)["properties"]
    by_column = [{"type": "string", "pattern": rf"^{key}\."} for key, each in task.metrics.items() if each.over_groups]
    metric = {"anyOf": [{"enum": [*task.metrics, None]}, *by_column]}
    sections["data"]["properties"]["format"] = {"anyOf": [{"enum": list(task.formats)}, PLUGIN]}
    properties = {
        "data": sections["data"],
        "model": _or_empty(_searchable(sections["model"])),
        "train": _or_empty(_searchable(sections["train"])),
        "search": {"properties": {"metric": metric, "objectives": {"items": metric}}},
        "confirm": {"properties": {"metric": metric}},
    }
    properties["arms"] = {"additionalProperties": {"properties": {key: properties[key] for key in SHARED_SECTIONS}}}
    return {"if": {"properties": {"task": {"const": name}}, "required": ["task"]}, "then": {"properties": properties}}


def _varying() -> Schema:
    def only(required: list[str], **properties: Schema) -> Schema:
        return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}

    return {
        "anyOf": [
            only(["low", "high"], low=NUMBER, high=NUMBER, step=NUMBER, log={"type": "boolean"}),
            only(["choice"], choice={"type": "array", "minItems": 1, "uniqueItems": True}),
            only(["by", "cases"], by={"type": "string"}, cases={"type": "object"}),
        ]
    }


def _searchable(section: Schema) -> Schema:
    """Each setting may also be a range or a choice."""
    properties = {
        key: setting
        if key in CHOSEN_ONCE
        else {
            "anyOf": [_searchable(setting) if "properties" in setting else setting, {"$ref": "#/definitions/varying"}]
        }
        for key, setting in section["properties"].items()
    }
    return section | {"properties": properties}


def _or_empty(schema: Schema) -> Schema:
    """A heading may have nothing under it."""
    return schema | {"type": ["object", "null"]} if schema.get("type") == "object" else schema


def _of(section: type[BaseModel]) -> Schema:
    """Without references, and without required keys, since a preset may supply any."""
    whole = section.model_json_schema()

    def expanded(part: Any, is_schema: bool = True) -> Any:
        if isinstance(part, list):
            return [expanded(each) for each in part]
        if not isinstance(part, dict):
            return part
        if not is_schema:
            return {key: expanded(inner) for key, inner in part.items()}
        if "$ref" in part:
            return expanded(whole["$defs"][part["$ref"].rpartition("/")[2]])
        kept = {key: inner for key, inner in part.items() if key not in ("$defs", "required", "title", "format")}
        # A name may be written as a number.
        loosened = {"type": ["string", "number"]} if part.get("type") == "string" and "enum" not in part else {}
        return {key: expanded(inner, key != "properties") for key, inner in kept.items()} | loosened

    return expanded(whole)
