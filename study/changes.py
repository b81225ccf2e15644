"""Naming what differs between stored settings and new ones."""

from typing import Any


def changed_contents(before: dict[str, str], now: dict[str, str]) -> list[str]:
    changed = [name for name in before | now if before.get(name) != now.get(name)]
    return [f"the data has changed ({', '.join(changed)})"] if changed else []


def changed_settings(before: dict[str, Any], now: dict[str, Any]) -> list[str]:
    default = "its default"
    return [
        f"{key} was {before.get(key, default)} and is now {now.get(key, default)}"
        for key in before | now
        if before.get(key, default) != now.get(key, default)
    ]


def changed_code(before: dict[str, str], now: dict[str, str]) -> list[str]:
    return [f"the code in {name} has changed" for name in before.keys() & now.keys() if before[name] != now[name]]
