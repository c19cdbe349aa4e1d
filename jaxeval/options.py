"""Numbers and settings as users give them in options."""

import math
import re
from collections.abc import Mapping, Sequence
from datetime import timedelta
from decimal import Decimal
from fnmatch import fnmatchcase
from typing import Any

from jaxeval.defaults import BETA
from jaxeval.errors import InputError, listing

#: A string, several, or a dict by feature.
Settings = str | Sequence[str] | Mapping[str, str] | None
#: Products and squares of such numbers stay far inside float64.
LARGEST = 1e30
_UNITS = {
    "ms": 0.001,
    "|s|sec|secs|second|seconds": 1,
    "m|min|mins|minute|minutes": 60,
    "h|hr|hour|hours": 3600,
    "d|day|days": 86_400,
    "w|week|weeks": 604_800,
}


def _parse(value: Any) -> float:
    """NaN for what is no number."""
    try:
        if isinstance(value, str) and value.strip().endswith("%"):
            return float(Decimal(value.strip()[:-1]) / 100)
        return math.nan if isinstance(value, bool) else float(value)
    except (ArithmeticError, TypeError, ValueError):
        return math.nan


def positive_number(value: Any, place: str) -> float:
    if not 1 / LARGEST <= (found := _parse(value)) <= LARGEST:
        raise InputError(f"{place} is given {value!r}. Give a number above 0 (and under {LARGEST:g}).")
    return found


def rate(value: Any, place: str) -> float:
    if not 0 <= (found := _parse(value)) <= 1:
        raise InputError(f"{place} is given {value!r}. Give a rate from 0 to 1, such as 0.001 or 0.1%.")
    return found


def base_rate_option(value: Any) -> float | None:
    if value is None:
        return None
    if not 1 / LARGEST <= (found := _parse(value)) < 1:
        raise InputError(f"--base-rate is given {value!r}. Give a rate above 0 and under 1, such as 0.001 or 0.1%.")
    return found


def beta_option(value: Any, default: float = BETA) -> float:
    return default if value is None else positive_number(value, "--beta")


def count(value: Any, place: str, least: int = 0, most: int = 2**63 - 1) -> int:
    try:
        found = Decimal(str(value))
        if least <= found <= most and found == int(found):
            return int(found)
    except ArithmeticError:
        pass
    raise InputError(f"{place} is given {value!r}. Give a whole number from {least} to {most:,}.")


def duration(value: Any, place: str) -> tuple[float, bool]:
    """Seconds and True for text such as `5m`, or a plain number and False."""
    text = str(value.total_seconds()) + "s" if isinstance(value, timedelta) else str(value).strip().lower()
    found = re.fullmatch(r"(\d+\.?\d*|\.\d+) *([a-z]*)", text)
    unit = found and next((size for names, size in _UNITS.items() if found[2] in names.split("|")), None)
    if not found or not unit or not 0 < float(found[1]) <= LARGEST:
        raise InputError(f"{place} is given {value!r}. Give a duration such as 30s, 5m, 1h or 1d.")
    return float(Decimal(found[1]) * Decimal(str(unit))), bool(found[2])


def duration_text(value: Any, place: str) -> str:
    """As a model stores it."""
    seconds = duration(value, place)[0]
    return f"{seconds:f}".rstrip("0").rstrip(".") + "s" if isinstance(value, timedelta) else str(value)


def named_pairs(settings: Settings, separator: str) -> list[tuple[str, str]]:
    """Each `key=value`, or `("", value)`. `separator` matches between them in one string."""
    if isinstance(settings, Mapping):
        return [(str(key), str(value)) for key, value in settings.items()]
    texts = [] if settings is None else settings if isinstance(settings, list | tuple) else [settings]
    entries = [entry for text in texts for entry in re.split(separator, str(text)) if entry.strip()]
    return [(key.strip(), value.strip()) for key, _, value in (entry.rpartition("=") for entry in entries)]


def wanted_by(pattern: str, features: Sequence[str], option: str) -> list[str]:
    """The features of this name in any letter case, or else those that match it as a glob."""
    folded = {name: name.strip().casefold() for name in features}
    own = [pattern] if pattern in folded else [name for name in features if folded[name] == pattern.casefold()]
    if not (own := own or [name for name in features if fnmatchcase(folded[name], pattern.casefold())]):
        raise InputError(f"{option} names {pattern!r}, which is none of the features {listing(features)}.")
    return own
