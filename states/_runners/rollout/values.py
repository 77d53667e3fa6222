"""Reads the gates' settings as YAML and the command line give them."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from typing import Any

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_NUMBER = r"\d+(?:\.\d+)?"
_PART = rf"({_NUMBER})\s*(ms|s|m|h|d)\s*"


class PolicyError(ValueError):
    """A setting that cannot be used. The text never quotes a value that could be a secret."""


def mapping(value: object, key: str, known: Collection[str]) -> dict[str, Any]:
    """Empty and null values count as not set."""
    if not isinstance(value, Mapping):
        raise PolicyError(f"{key} must be a map with the keys {', '.join(known)}")
    for name in value:
        if name not in known:
            # Without a space after its colon, YAML makes `password:secret` one key.
            shown = re.sub(r"(?s)[^\w.-].*", "...", str(name)[:64])
            raise PolicyError(f"{key} has the unknown key {shown}; the keys are {', '.join(known)}")
    return {name: item for name, item in value.items() if item not in (None, "")}


def items(value: object) -> list[Any]:
    """One item stands for a list of it."""
    if isinstance(value, (list, tuple)):
        return list(value)
    return [] if value in (None, "") else [value]


def words(value: object, key: str) -> list[str]:
    listed = value.split(",") if isinstance(value, str) else items(value)
    if not all(isinstance(word, (str, int)) and not isinstance(word, bool) for word in listed):
        raise PolicyError(f"{key} must be text or a list of text")
    return [str(word).strip() for word in listed if str(word).strip()]


def text(value: object, key: str) -> str:
    if not isinstance(value, str):
        raise PolicyError(f"{key} must be text")
    return value.strip()


def switch(value: object, key: str) -> bool:
    word = str(value).strip().lower()
    if word not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise PolicyError(f"{key} must be true or false")
    return word in ("true", "yes", "on", "1")


def count(value: object, key: str, of: int) -> int:
    """A percentage is rounded down, but only 0% gives none."""
    match = re.fullmatch(r"(\d{1,9})\s*(%?)", str(value).strip())
    if not match:
        raise PolicyError(f"{key} must be a number or a percentage")
    number = int(match[1])
    return max(1, of * number // 100) if match[2] and number else number


def seconds(value: object, key: str) -> float:
    written = str(value).strip().lower()
    if re.fullmatch(_NUMBER, written):
        return float(written)
    if not re.fullmatch(f"(?:{_PART})+", written):
        raise PolicyError(f"{key} must be seconds, or a duration such as 10m or 1h30m")
    return sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_PART, written))
