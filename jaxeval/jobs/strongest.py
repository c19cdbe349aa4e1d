"""The few strongest alerts, picked from a listing as it is written."""

import pyarrow as pa

from jaxeval.archive.columns import distinct_text, instants, numbers, to_arrow
from jaxeval.jobs.listing import Listing
from jaxeval.jobs.source import Source
from jaxeval.summary import Summary

#: So many are listed, from among so many.
_MOST, _HELD = 6, 200


def _lowest(table: pa.Table) -> pa.Table:
    return table.take(to_arrow(numbers([table["score"]]).argsort(kind="stable")[:_HELD])) if table.num_rows else table


class Strongest:
    def __init__(self, listing: Listing, source: Source) -> None:
        roles = {"group": source.reader.groups, "time": source.reader.clock, "label": source.labels}
        listed = {role: each.name for role, each in roles.items() if each and source.archive.common_type(each.name)}
        self._context = {role: listing.name_of(name) for role, name in listed.items()}
        self._clock, self._held = source.reader.clock, pa.Table.from_batches([], listing.schema)

    def note(self, table: pa.Table) -> pa.Table:
        self._held = _lowest(pa.concat_tables([self._held, _lowest(table)]))
        return table

    def _texts(self, column: pa.ChunkedArray) -> list[object]:
        if self._clock and pa.types.is_timestamp(column.type):
            return [*map(self._clock.spell, instants(column).tolist())]
        values, index = distinct_text(column)
        return [values[place] for place in index]

    def summaries(self, explained: list[str]) -> list[Summary]:
        """Like the windows of the diagnostics, with their device, time and label. One for each device and cause.

        `explained` names the columns of the explanations, such as `top1_value`.
        """
        if not self._held.num_rows:
            return []
        found = self._held.select(["file", "row", "score"]).to_pylist()
        for role, name in self._context.items():
            for window, text in zip(found, self._texts(self._held[name]), strict=True):
                window[role] = text
        for window, row in zip(found, self._held.select(explained).to_pylist(), strict=True):
            ranks: dict[str, Summary] = {}
            for name, value in row.items():
                rank, _, key = name.partition("_")
                ranks.setdefault(rank, {})[key] = value
            window["features"] = [each for each in ranks.values() if each["feature"] is not None]
        kinds: dict[object, Summary] = {}
        for window in found:
            kinds.setdefault((window.get("group"), *(each["feature"] for each in window["features"][:1])), window)
        return [*kinds.values()][:_MOST]
