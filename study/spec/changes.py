"""Naming what differs between stored settings and new ones."""

from typing import Any


def changed_inputs(before: dict[str, Any], now: dict[str, Any]) -> list[str]:
    """Each has hashes under `contents` and `code`. Code may come and go with the arms."""
    (old_data, new_data), (old_code, new_code) = ((before[part], now[part]) for part in ("contents", "code"))
    data = [name for name in old_data | new_data if old_data.get(name) != new_data.get(name)]
    code = [f"the code in {name} has changed" for name, own in old_code.items() if new_code.get(name, own) != own]
    return [f"the data has changed ({', '.join(data)})", *code] if data else code


def changed_settings(before: dict[str, Any], now: dict[str, Any]) -> list[str]:
    default = "its default"
    return [
        f"{key} was {before.get(key, default)} and is now {now.get(key, default)}"
        for key in before | now
        if before.get(key, default) != now.get(key, default)
    ]
