"""The hashes by which a study or a run recognises its data, weights and code."""

from pydantic import BaseModel


class Inputs(BaseModel):
    # Of the data and the starting weights, each named after what it covers.
    contents: dict[str, str]
    # Of the user's plug-ins, by file.
    code: dict[str, str]
    # By arm: the folders and files that its models are read from.
    models: dict[str, str] = {}
