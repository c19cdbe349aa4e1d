"""The one error that means "the input is wrong", and helpers for wording it."""

from collections.abc import Callable, Sequence


class InputError(ValueError):
    """Bad data or options. The message names the place, what was found and what to do."""


def listing(names: Sequence[object], most: int = 8, spell: Callable[[object], str] = repr) -> str:
    """`'a', 'b' and 3 more`."""
    shown = ", ".join(spell(name) for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"
