"""What a page is made of. Each part has a macro of its name in `assets/parts.html`."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from rich.table import Table

from jaxeval.report.tables import Lines
from jaxeval.summary import Summary


class Prose(NamedTuple):
    text: str
    strong: bool = False


class Grid(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    #: The columns that hold words.
    left: Sequence[int] = (0,)
    title: str = ""


class Command(NamedTuple):
    text: str


class Chart(NamedTuple):
    #: Its key in a result's `figures`.
    name: str
    title: str
    #: How to read it.
    caption: str
    figure: Summary
    wide: bool = False


class Choice(NamedTuple):
    """Shows the parts of one option at a time."""

    label: str
    options: dict[str, list[Any]]


class Explorer(NamedTuple):
    """The two controls, and all that they move."""

    #: What the script needs.
    data: Summary
    charts: list[Any]
    #: The page draws these two in HTML, which reads better than a chart.
    pictures: list[Chart]


class Section(NamedTuple):
    title: str
    parts: list[Any]
    #: Whether it is closed until someone opens it.
    folded: bool = False


class Card(NamedTuple):
    value: str
    label: str
    interval: str
    counted: str


class Cards(NamedTuple):
    title: str
    cards: list[Card]
    remark: str = ""


class Page(NamedTuple):
    job: str
    #: The decision, in a sentence or two.
    headline: str
    opening: list[Any]
    notes: list[str]
    sections: list[Section]


def from_terminal(lines: Lines) -> list[Prose | Grid]:
    def converted(each: Any) -> Prose | Grid:
        if not isinstance(each, Table):
            return Prose(str(each), getattr(each, "style", "") == "bold")
        rows = zip(*([*map(str, column.cells)] for column in each.columns), strict=True)
        left = [place for place, column in enumerate(each.columns) if column.justify == "left"]
        return Grid([str(column.header) for column in each.columns], list(rows), left)

    return [converted(each) for each in lines if each != ""]


def charts_of(parts: Iterable[Any]) -> Iterator[Chart]:
    for part in parts:
        match part:
            case Chart():
                yield part
            case Section():
                yield from charts_of(part.parts)
            case Choice():
                yield from charts_of(each for option in part.options.values() for each in option)
            case Explorer():
                yield from charts_of(part.charts + part.pictures)
