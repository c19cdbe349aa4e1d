"""Wording numbers and users' text for a terminal."""

from collections.abc import Callable, Sequence

from jaxeval.errors import listing


def safe(text: object) -> str:
    """Control and invisible characters as escapes, so that a column name cannot drive the terminal."""
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in str(text))


def percent(share: float | None) -> str:
    """Three significant digits, and more where rounding would claim 100%."""
    if share is None:
        return "undefined"
    digits = 3
    while share < 1 and float(f"{100 * share:.{digits}g}") == 100 and digits < 15:
        digits += 1
    text = f"{100 * share:.{digits}g}"
    return f"{100 * share:.12f}".rstrip("0") + "%" if "e" in text else text + "%"


def decimal(value: float | None) -> str:
    """Three places under 10, and more where rounding would claim 0 or 1."""
    if value is None:
        return "undefined"
    places = 3 if value < 10 else 1
    while value not in (0, 1) and round(value, places) in (0, 1) and places < 12:
        places += 1
    return f"{value:,.{places}f}"


def amount(value: float) -> str:
    """A count exactly, and a sum of weights to about four digits at least."""
    return (
        f"{value:,.0f}"
        if isinstance(value, float) and abs(value) >= 1000 and abs(value) < 1e15
        else f"{value:,}"
        if isinstance(value, int)
        else f"{value:.4g}"
    )


def span(limits: Sequence[float] | None, spell: Callable[[float], str] = percent) -> str:
    return "" if limits is None else f"{spell(limits[0]).removesuffix('%')}–{spell(limits[1])}"


def names(items: Sequence[str]) -> str:
    return listing(items, 12, str)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")
