"""The text of `--where` as a tree of tests. It is only ever parsed, and what it names is only ever a column."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn, TypeVar

from jaxeval.errors import InputError

#: Conditions that a row must all meet.
Where = str | Sequence[str] | None
Truth = TypeVar("Truth")

_MOST_DEPTH = 50
_TOKEN = re.compile(
    r"""\s*(?:(?P<quoted>'(?:[^']|'')*'|"(?:[^"]|"")*"|`[^`]*`|\u2018[^\u2019]*\u2019|“[^”]*”)"""
    r"""|(?P<sign><=|>=|<>|!=|==|&&?|\|\|?|[<>=(),\[\]≤≥≠])|(?P<word>[^\s'"`<>=!&|(),\[\]≤≥≠]+(?:\[\d+\])?))"""
)
_SPELLINGS = {"==": "=", "<>": "!=", "≠": "!=", "≤": "<=", "≥": ">=", "[": "(", "]": ")"}
_SPELLINGS |= {"&": "and", "&&": "and", "|": "or", "||": "or"}
_KEYWORDS = {"and", "or", "not", "in", "is", "between", "like"}
_OPPOSITES = {"<": ">=", "<=": ">", "in": "not in", "like": "not like", "null": "not null"}
_OPPOSITES |= {second: first for first, second in _OPPOSITES.items()}


@dataclass(frozen=True)
class Test:
    """A missing value passes none but `null`."""

    column: str
    #: One of `_OPPOSITES`.
    operator: str
    values: tuple[str, ...] = ()


@dataclass(frozen=True)
class Join:
    #: Whether all must hold, or one.
    every: bool
    terms: tuple["Test | Join", ...]


Condition = Test | Join


def tests(condition: Condition) -> Iterator[Test]:
    if isinstance(condition, Test):
        yield condition
    else:
        for term in condition.terms:
            yield from tests(term)


def judge(condition: Condition, passes: Callable[[Test], Truth]) -> Truth:
    """`passes` gives booleans or arrays of them. There is no negation, so it may say True for "perhaps"."""
    if isinstance(condition, Test):
        return passes(condition)
    found = judge(condition.terms[0], passes)
    for term in condition.terms[1:]:
        found = found & judge(term, passes) if condition.every else found | judge(term, passes)  # type: ignore[operator]
    return found


def _negated(condition: Condition) -> Condition:
    if isinstance(condition, Test):
        return Test(condition.column, _OPPOSITES[condition.operator], condition.values)
    return Join(not condition.every, tuple(map(_negated, condition.terms)))


class _Token(NamedTuple):
    #: `quoted`, `word`, `end`, or the sign or keyword itself.
    kind: str
    text: str
    start: int


class _Parser:
    def __init__(self, text: str) -> None:
        self._text, self._tokens, self._at, place = text, list[_Token](), 0, 0
        while found := _TOKEN.match(text, place):
            kind, place = str(found.lastgroup), found.end()
            own, start = found[kind], found.start(kind)
            if kind == "quoted":
                own = own[1:-1].replace(own[0] * 2, own[0])
            elif kind == "sign" or own.lower() in _KEYWORDS:
                kind = _SPELLINGS.get(own, own.lower())
            self._tokens.append(_Token(kind, own, start))
        self._tokens.append(_Token("other" if text[place:].strip() else "end", "", place))

    def _fail(self, expected: str) -> NoReturn:
        rest = self._text[self._tokens[self._at].start :].strip()
        raise InputError(
            f"--where {self._text[:200]!r} needs {expected} {f'at {rest[:40]!r}' if rest else 'at its end'}. "
            "Write conditions such as \"time >= 2026-03-01 and host in (a, 'b 2')\"."
        )

    def _takes(self, *kinds: str) -> str | None:
        if (kind := self._tokens[self._at].kind) not in kinds:
            return None
        self._at += 1
        return kind

    def _need(self, kind: str, expected: str) -> None:
        if not self._takes(kind):
            self._fail(expected)

    def _words(self, expected: str) -> tuple[str, bool]:
        """Quoted text, or bare words such as `2026-03-01 10:00`; and whether it was bare."""
        first = self._at
        while self._takes("word"):
            pass
        words = [token.text for token in self._tokens[first : self._at]]
        if " ".join(words).lower() in ("", "date", "timestamp") and self._takes("quoted"):
            return self._tokens[self._at - 1].text, False
        if not words:
            self._fail(expected)
        return self._text[self._tokens[first].start : self._tokens[self._at].start].strip(), True

    def _value(self) -> str:
        text, bare = self._words("a value")
        if bare and text.lower() == "null":
            self._at -= 1
            self._fail("`is null` or `is not null`")
        return text

    def _test(self) -> Condition:
        column = self._words("a column")[0]
        if sign := self._takes("<", "<=", ">", ">=", "=", "!="):
            return Test(column, {"=": "in", "!=": "not in"}.get(sign, sign), (self._value(),))
        is_null, negated = self._takes("is"), self._takes("not")
        found: Condition
        if is_null:
            word = self._words("null")[0]
            found = Test(column, "null") if word.lower() in ("null", "nan") else Test(column, "in", (word,))
        elif self._takes("in"):
            opened, values = self._takes("("), [self._value()]
            while self._takes(",") and self._tokens[self._at].kind != ")":
                values.append(self._value())
            if opened:
                self._need(")", "a comma or )")
            found = Test(column, "in", tuple(values))
        elif self._takes("between"):
            low = self._value()
            self._need("and", "`and`")
            found = Join(True, (Test(column, ">=", (low,)), Test(column, "<=", (self._value(),))))
        elif self._takes("like"):
            found = Test(column, "like", (self._value(),))
        elif negated or self._tokens[self._at].kind not in ("and", "or", ")", "end"):
            self._fail("a comparison")
        else:
            found = Test(column, "in", ("true",))
        return _negated(found) if negated else found

    def _term(self, depth: int) -> Condition:
        if depth > _MOST_DEPTH:
            self._fail("less nesting")
        if self._takes("not"):
            return _negated(self._term(depth + 1))
        if not self._takes("("):
            return self._test()
        inner = self._joined("or", depth + 1)
        self._need(")", "`and`, `or` or )")
        return inner

    def _joined(self, word: str, depth: int) -> Condition:
        terms: list[Condition] = []
        while not terms or self._takes(word):
            terms.append(self._joined("and", depth) if word == "or" else self._term(depth))
        return Join(word == "and", tuple(terms)) if terms[1:] else terms[0]

    def whole(self) -> Condition:
        found = self._joined("or", 0)
        self._need("end", "`and` or `or`")
        return found


def parse(where: Where) -> tuple[Condition, str] | None:
    """With its text, if there is any."""
    texts: Sequence[Any] = [] if where is None else where if isinstance(where, list | tuple) else [where]
    if not all(isinstance(text, str) for text in texts):
        raise InputError('`where` is text, such as "host in (a, b)", or a list of such conditions.')
    if not texts:
        return None
    text = texts[0] if len(texts) == 1 else " and ".join(f"({each})" for each in texts)
    return Join(True, tuple(_Parser(each).whole() for each in texts)), text
