"""The `audit` job: a weighted sample of unverified windows, whose labels would give an estimate of recall."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from jaxeval.archive.archive import Where
from jaxeval.archive.columns import to_arrow
from jaxeval.archive.labels import UNVERIFIED, Positive, open_labelled
from jaxeval.archive.outputs import PathLike, write_parquet
from jaxeval.archive.staging import staged
from jaxeval.archive.tasks import Task
from jaxeval.curves.curve import anomalous_end
from jaxeval.curves.spill import Scores, budget_bytes
from jaxeval.curves.strata import Strata
from jaxeval.defaults import AUDIT_SIZE, DEFAULT_MEMORY
from jaxeval.errors import InputError
from jaxeval.execution.devices import Device
from jaxeval.jobs.answer import Answer
from jaxeval.jobs.detector import Detector, Scorer
from jaxeval.jobs.hardware import Hardware
from jaxeval.jobs.listing import Listing
from jaxeval.jobs.source import Reader
from jaxeval.jobs.split import draws
from jaxeval.jobs.tallies import on_host
from jaxeval.options import count

if TYPE_CHECKING:
    from jaxeval.jobs.model import Model

MOST_SAMPLED = 1_000_000


@dataclass(frozen=True)
class _Drawing:
    reader: Reader
    scorer: Scorer
    sign: float
    strata: Strata
    listing: Listing
    seed: int

    def __call__(self, task: Task, device: Device) -> tuple[pa.Table, pa.Table, Scores, NDArray[np.uint64]]:
        """The task's verified windows, and its candidates for the sample with their scores and lots."""
        codes, scores = self.reader.codes(task), on_host(self.scorer(task, device), task.rows)
        verified = np.flatnonzero(~np.isnan(scores) & (codes != UNVERIFIED))
        rows = np.flatnonzero(~np.isnan(scores) & (codes == UNVERIFIED))
        lots = draws(self.seed, (task.start + rows).astype(np.uint64))
        won = self.strata.winners(self.sign * scores[rows], lots)
        rows, ranked = rows[won], self.sign * scores[rows[won]]
        return (
            self.listing.table(task, verified, [scores[verified], np.ones(len(verified))]),
            self.listing.table(task, rows, [scores[rows], self.strata.weights(ranked)]),
            ranked,
            lots[won],
        )


def audit(
    data: Any,
    *,
    label: Any,
    out: PathLike,
    model: "Model | PathLike | None" = None,
    score: str | None = None,
    anomalous: str | None = None,
    size: int | str = AUDIT_SIZE,
    seed: int = 0,
    positive: Positive = None,
    memory: int | str = DEFAULT_MEMORY,
    where: Where = None,
    device: str = "auto",
    scheduler: str | None = None,
    executor: Any = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> Answer:
    """Writes the verified windows with weight 1, then `size` unverified ones whose weights stand for all the others."""
    if label is None:
        raise InputError("An audit samples the windows that have no label. Name the column with --label.")
    wanted, budget = count(size, "--size", 1, MOST_SAMPLED), budget_bytes(memory)
    hardware = Hardware(device, scheduler, executor, threads, progress)
    archive, labels = open_labelled(hardware.admit(data), hardware.admit(label), positive, where)
    detector, name = Detector.of(archive, model, score, anomalous), labels.name if labels else None

    with (
        staged(out, "audit", archive.files) as files,
        hardware.runner([archive], *detector.cost, sorts=True) as runner,
    ):
        source, scorer = detector.bind(archive, labels, None, runner)
        tally = detector.tally(source, scorer, runner, budget)
        if not tally.unverified.count:
            raise InputError(f"Every scored window of {archive.name} has a label, so there is nothing to check.")
        strata, listing = Strata.of(tally.unverified, wanted), Listing(archive, ["score", "weight"], {name})

        def tables() -> Iterator[pa.Table]:
            work = _Drawing(source.reader, scorer, detector.sign, strata, listing, seed)
            sample, scores, lots = listing.schema.empty_table(), np.empty(0), np.empty(0, np.uint64)
            for verified, more, their_scores, their_lots in runner.map(work, source.tasks, "Sampling"):
                yield verified
                scores, lots = np.append(scores, their_scores), np.append(lots, their_lots)
                won = strata.winners(scores, lots)
                sample, scores, lots = pa.concat_tables([sample, more]).take(to_arrow(won)), scores[won], lots[won]
            yield sample

        write_parquet(files["audit"], "audit", listing.schema, tables())
    return Answer(
        {
            "verified": tally.healthy.count + tally.faults.count,
            "unverified": tally.unverified.count,
            "sampled": int(strata.taken.sum()),
            "strata": [
                {"windows": n, "sampled": k}
                for n, k in zip(strata.sizes.tolist(), strata.taken.tolist(), strict=True)
                if n
            ],
            "label": listing.name_of(str(name)),
            "anomalous": anomalous_end(detector.sign),
            **runner.hardware(),
            "notes": archive.notes,
        },
        "audit",
    )
