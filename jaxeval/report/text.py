"""Wording numbers and users' text for a terminal."""

from collections.abc import Sequence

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


def names(items: Sequence[str]) -> str:
    return listing(items, 12, str)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")
