"""Derived features: arithmetic on columns, such as `cpu / requests`. The text is parsed, and never run."""

import ast
import math
import operator
import re
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from jaxeval.errors import InputError

#: A column's name, a number, or an operation's sign followed by its operands.
Formula: TypeAlias = str | float | tuple[Any, ...]

MOST_CHARACTERS = 1000
_MOST_DEPTH = 100
_SIGNS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/"}
_OPERATIONS: dict[str, Callable[..., Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "abs": abs,
}
#: A quoted name, a number or a bare name.
_WORD = re.compile(r"""(["'`])(.*?)\1|((?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?(?![\w.]))|[\w.]+""", re.DOTALL)


def parse(text: str) -> Formula:
    words: list[str | float] = []

    def stand_in(word: re.Match[str]) -> str:
        """Python's parser sees none of the user's words, so `in` or `cpu.load` is a name like any other."""
        words.append(word[2] if word[1] else float(word[3]) if word[3] else word[0])
        return f" w{len(words) - 1} "

    def build(node: ast.expr, depth: int) -> Formula:
        match node:
            case _ if depth > _MOST_DEPTH:
                pass
            case ast.Name(name) if isinstance(word := words[int(name[1:])], str) or math.isfinite(word):
                return word
            case ast.BinOp(left, sign, right) if type(sign) in _SIGNS:
                return _SIGNS[type(sign)], build(left, depth + 1), build(right, depth + 1)
            case ast.UnaryOp(ast.USub(), operand):
                return "-", 0.0, build(operand, depth + 1)
            case ast.Call(ast.Name(name), [operand], []) if str(words[int(name[1:])]).lower() == "abs":
                return "abs", build(operand, depth + 1)
        raise SyntaxError

    try:
        bare = _WORD.sub(stand_in, text)
        if len(text) > MOST_CHARACTERS or not re.fullmatch(r"[\sw\d()+*/-]*", bare, re.ASCII):
            raise SyntaxError
        formula = build(ast.parse(" ".join(bare.split()), mode="eval").body, 0)
        if not columns_of(formula):
            raise SyntaxError
    except (SyntaxError, RecursionError, MemoryError):
        raise InputError(
            f"Cannot read the formula {text[:80]!r}. Write up to {MOST_CHARACTERS:,} characters of columns, numbers, "
            """+ - * /, brackets and abs(), such as cpu / requests. Quote a name with other signs: "cpu %"."""
        ) from None
    return formula


def columns_of(formula: Formula) -> list[str]:
    if isinstance(formula, tuple):
        return [*dict.fromkeys(name for operand in formula[1:] for name in columns_of(operand))]
    return [formula] if isinstance(formula, str) else []


def renamed(formula: Formula, name_of: Callable[[str], str]) -> Formula:
    if isinstance(formula, tuple):
        return formula[0], *(renamed(operand, name_of) for operand in formula[1:])
    return name_of(formula) if isinstance(formula, str) else formula


def spell(formula: Formula, outer: bool = True) -> str:
    """Text that parses back to it."""
    if isinstance(formula, str):
        quote = next((sign for sign in "\"'`" if sign not in formula), "`")
        return formula if re.fullmatch(r"[^\W\d][\w.]*", formula) else quote + formula + quote
    if not isinstance(formula, tuple):
        return repr(formula).removesuffix(".0")
    if formula[0] == "abs":
        return f"abs({spell(formula[1])})"
    text = f"{spell(formula[1], False)} {formula[0]} {spell(formula[2], False)}"
    return text if outer else f"({text})"


def evaluate(formula: Formula, column: Callable[[str], Any]) -> Any:
    """By IEEE arithmetic: 1/0 is infinite, and 0/0 is missing."""
    if isinstance(formula, tuple):
        return _OPERATIONS[formula[0]](*(evaluate(operand, column) for operand in formula[1:]))
    return column(formula) if isinstance(formula, str) else np.float64(formula)


def from_json(stored: Any) -> Formula:
    """Raises ValueError for what is no formula."""
    match stored:
        case str() | float():
            return stored
        case ["abs", operand]:
            return "abs", from_json(operand)
        case ["+" | "-" | "*" | "/" as sign, left, right]:
            return sign, from_json(left), from_json(right)
    raise ValueError("an unknown formula")
