"""From a recipe and training rows to a model.

A first pass takes moments and samples. Whatever must be chosen is chosen on those, and then a diagonal or full
density that the first pass could not give takes a second.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from jaxeval.archive.labels import FAULT
from jaxeval.density.density import DIAGONAL, FULL, MIXTURE, Density
from jaxeval.density.diagonal import Diagonal
from jaxeval.density.estimate import estimate, estimates, training_z
from jaxeval.density.full import Products, fit_full
from jaxeval.density.mixture import held_out
from jaxeval.density.moments import Moments
from jaxeval.density.robust import Screen, find_screen
from jaxeval.density.shaping import Shaping
from jaxeval.density.store import Card
from jaxeval.density.usual import usual_range
from jaxeval.errors import InputError, listing
from jaxeval.execution.runner import Runner
from jaxeval.jobs.model import Model
from jaxeval.jobs.recipe import AUTO, Recipe
from jaxeval.jobs.sample import Quota, Sample, Samplers, bounded
from jaxeval.jobs.scoring import map_on_samples, on_samples
from jaxeval.jobs.seasons import BoundCycle
from jaxeval.jobs.selection import Judges, best_season, select, tried_kinds
from jaxeval.jobs.source import Source, name_counts
from jaxeval.jobs.split import TRAIN, VALIDATION, Split
from jaxeval.jobs.survey import Survey, Totals

#: Rows and cells of the samples that give usual ranges, and that judge `auto`'s candidates.
_USUAL, _CALM, _FAULTS = (2_000, 250_000), (50_000, 4_000_000), (5_000, 1_000_000)


class Rounds(NamedTuple):
    """A source, and the parts that its rows are dealt to."""

    source: Source
    split: Split

    def quota(self, size: int, part: int) -> Quota:
        return Quota.among(size, self.source.archive.rows * self.split.shares[part])

    def cycling(self, cycle: BoundCycle) -> "Rounds":
        return self._replace(source=self.source.reading([cycle, *self.source.columns]))


def _margins(moments: Moments) -> Diagonal:
    return Diagonal(moments.mean, moments.squares / np.maximum(moments.count, 1))


def check_totals(source: Source, shaping: Shaping, counts: Any, moments: Moments) -> None:
    place = source.archive.name
    if not counts.sum():
        raise InputError(f"{place} has no healthy rows to fit. Give data that has some; check --label and --positive.")
    if source.labels and counts.sum() == counts[FAULT]:
        raise InputError(
            f"{place} has no healthy rows to fit: column {source.labels.name!r} marks all {counts[FAULT]:,} "
            "training windows as faults. Check --label and --positive."
        )
    if not moments.count.any():
        raise InputError(
            f"{place} has no finite training value in any feature ({listing(shaping.features)}). "
            "Name columns that hold readings with --features."
        )
    if huge := [
        shaping.features[place] for place in np.flatnonzero(~np.isfinite(moments.squares + moments.mean)).tolist()
    ]:
        raise InputError(
            f"The variance of {listing(huge)} in {place} is too large for float64. "
            "Store placeholder values as null, or leave the column out with --exclude."
        )


def judging_quotas(judged: Rounds | None, width: int) -> dict[str, Quota]:
    calm = {"calm": judged.quota(bounded(*_CALM, width), VALIDATION)} if judged else {}
    return calm | {"faults": Quota(bounded(*_FAULTS, width))}


class Training:
    def __init__(self, recipe: Recipe, base: Shaping, rows: Rounds, runner: Runner) -> None:
        """`base` has the features as the source's columns give them."""
        self._recipe, self._base, self._rows, self._runner = recipe, base, rows, runner
        self._size = recipe.sample_size(len(base.features))
        self._screen: Screen | None = None
        self._about: dict[str, Any] = {}

    def _survey(self, survey: Survey, rows: Rounds, quotas: dict[str, Quota], title: str) -> tuple[Totals, Samplers]:
        samplers = Samplers(**quotas)
        totals = survey.run(*rows, self._runner, samplers, title)
        # Many of the rows may have been faults. Usual ranges alone are seldom worth another pass.
        if short := samplers.short(0.1 if self._recipe.plain else 0.8):
            again = Samplers(**short)
            replace(survey, products=False).run(*rows, self._runner, again, "Sampling")
            samplers.replace(again)
        return totals, samplers

    def _first_pass(self, judged: Rounds | None, clock: str | None) -> tuple[Totals, Samplers]:
        recipe, rows, width = self._recipe, self._rows, len(self._base.inputs)
        survey = Survey(rows.source.reader, self._base, recipe.seed, products=recipe.plain and recipe.kind == FULL)
        size = bounded(*_USUAL, width) if recipe.plain else self._size
        quotas = {"train": rows.quota(size, TRAIN), "partial": Quota(self._size)}
        if recipe.kind != AUTO:
            return self._survey(survey, rows, quotas, "Fitting")
        judging = replace(survey, judged=VALIDATION if judged else TRAIN, clock=clock)
        judges = judging_quotas(judged, width)
        if judged is None or judged.source is rows.source:
            return self._survey(judging, rows, quotas | judges, "Fitting")
        totals, samplers = self._survey(survey, rows, quotas, "Fitting")
        samplers.replace(self._survey(replace(judging, reader=judged.source.reader), judged, judges, "Sampling")[1])
        return totals, samplers

    def _finish(self, kind: str, shaping: Shaping, totals: Totals, samplers: Samplers) -> Density:
        """The density that a pass's totals give."""
        margins = _margins(totals.moments)
        if kind == DIAGONAL:
            return Density(kind, shaping, margins)
        width, partial = len(shaping.features), samplers.get("partial")
        z, count = np.empty((0, width)), 0
        if partial:
            z = training_z(margins, shaping.for_fitting().on_host(partial.cells)[0])
            count = round(partial.seen * len(z) / partial.size)
            self._about["sample"] = partial.size if partial.size < partial.seen else None
        complete = (totals.products or Products.empty(width)).standard(margins)
        if not complete.count + count:
            raise self._too_sparse()
        return Density(kind, shaping, margins, fit_full(complete, z, count, margins.varies))

    def _too_sparse(self) -> InputError:
        return InputError(f"The sample of {self._rows.source.archive.name} has no row with a value. Raise --sample.")

    def _second_pass(self, kind: str, shaping: Shaping, counts: dict[str, int]) -> Density:
        """`counts` has each feature's finite cells before any transform."""
        screen, recipe, samplers = self._screen, self._recipe, Samplers(partial=Quota(self._size))
        read = screen.pilot.shaping if screen else shaping
        source = self._rows.source.reading(read.inputs)
        survey = Survey(source.reader, shaping, recipe.seed, kind == FULL, screen, shaping.places_in(read))
        totals = survey.run(source, self._rows.split, self._runner, samplers, "Refitting")
        check_totals(source, shaping, totals.counts, totals.moments)
        if screen:
            self._about["trimmed"] = totals.trimmed
        for name, count in zip(shaping.features, totals.moments.count.tolist(), strict=True):
            if not screen and count < counts[name] and recipe.wanted.get(name, AUTO) != AUTO:
                raise recipe.outside(name, source.archive.name, f"{counts[name] - count:,} others")
        with on_samples():
            return self._finish(kind, shaping, totals, samplers)

    def _select(self, shapings: list[Shaping], train: Sample, samplers: Samplers, split: bool) -> Density:
        """With `split`, there are no validation rows, and some of the training sample stand in."""
        calm, faults = (
            None if each is None else each._replace(cells=shapings[0].pick(each.cells, self._base))
            for each in map(samplers.get, ("calm", "faults"))
        )
        if split:
            aside = held_out(train.size)[0]
            train, calm = train.only(~aside), train.only(aside) if aside.any() else None
        recipe, base, x = self._recipe, shapings[0], train.cells
        judges, kinds = Judges(calm, faults, base), tried_kinds(len(base.features))

        def fitted(shaping: Shaping, kinds: list[str] = kinds) -> list[Density]:
            return list(estimates(kinds, shaping, shaping.pick(x, base), recipe.seed).values())

        tried: list[Density] = []
        shapings = [recipe.seasoned(each, x) for each in shapings]
        if base.cycle and not recipe.seasoning.required:
            # Where there are faults, transforms seldom win.
            own, wanted = shapings[0 if judges.faults else -1], recipe.seasoning
            tried = [fitted(own.with_season(x, name, wanted.days), [DIAGONAL])[0] for name in wanted.seasons]
            shapings = [each.timeless() for each in shapings]
            if best := best_season([*fitted(own.timeless(), [DIAGONAL]), *tried], judges):
                shapings.append(tried.pop(best - 1).shaping)
        tried += [each for some in map_on_samples(fitted, shapings, self._runner.threads) for each in some]
        density, self._about["selection"] = select(tried, judges, train.size, drop=recipe.drop)
        assert isinstance(density, Density)
        return density

    def _on_sample(
        self, shaping: Shaping, train: Sample, samplers: Samplers, validated: bool
    ) -> tuple[Density, Sample]:
        """The density of the sample, and the sample less what a robust fit leaves out."""
        recipe, place, whole = self._recipe, self._rows.source.archive.name, train.size == train.seen
        if not np.isfinite(shaping.values(train.cells)).any():
            raise self._too_sparse()
        shaping = replace(shaping, transforms=recipe.transforms(shaping, train.cells, place, auto=False))
        if recipe.robust:
            tried = tried_kinds(len(shaping.features))
            kind = tried[-1] if recipe.kind == AUTO else recipe.kind
            screen = find_screen(kind, recipe.seasoned(shaping, train.cells), train.cells, recipe.seed)
            odd = screen.pilot.scores(train.cells) < screen.cut
            self._screen, self._about["trimmed"], train = screen, int(odd.sum()), train.only(~odd)
        chosen = recipe.transforms(shaping, train.cells, place, auto=True)
        shaped = replace(shaping, transforms={**shaping.transforms, **chosen})
        if recipe.kind == AUTO:
            return self._select([shaping, shaped] if chosen else [shaping], train, samplers, not validated), train
        kind = recipe.kind if whole or recipe.kind == MIXTURE else DIAGONAL  # A stand-in.
        density = estimate(kind, recipe.seasoned(shaped, train.cells), train.cells, recipe.seed)
        return replace(density, kind=recipe.kind), train

    def model(self, left_out: dict[str, str], judged: Rounds | None, clock: str | None) -> Model:
        """`judged` has the validation rows, if there are any."""
        recipe, base = self._recipe, self._base
        totals, samplers = self._first_pass(judged, clock)
        check_totals(self._rows.source, base, totals.counts, totals.moments)
        counts = dict(zip(base.features, totals.moments.count.tolist(), strict=True))
        shaping, train = base.only(np.flatnonzero(totals.moments.count)), samplers.get("train")
        assert train
        train, streamed = train._replace(cells=shaping.pick(train.cells, base)), _margins(totals.moments)
        # Whether the sample's density is that of all the rows.
        whole = not recipe.plain and train.size == train.seen and (recipe.kind != AUTO or judged is not None)
        with on_samples():
            if not recipe.plain:
                density, train = self._on_sample(shaping, train, samplers, judged is not None)
            elif recipe.kind == FULL and len(shaping.features) == len(base.features):
                density = self._finish(FULL, shaping, totals, samplers)
            else:
                density = Density(recipe.kind, shaping, streamed)
        own, order = density.shaping, {name: place for place, name in enumerate(base.features)}
        streamed = streamed.only(np.array([order[name] for name in own.features]))
        if density.kind == MIXTURE:
            self._about["sample"] = None if whole else self._about.get("selection", {}).get("fitted", train.size)
            density = density if recipe.robust else density.loosened(streamed)
        elif density.kind == DIAGONAL and not (own.transforms or own.season or recipe.robust):
            density = replace(density, margins=streamed)
        elif not whole and not (recipe.plain and density.modes):
            density = self._second_pass(density.kind, own, counts)
        gone = {name: "hides faults" if counts[name] else "no training values" for name in order.keys() - own.features}
        card = Card(
            left_out=left_out | {name: gone[name] for name in base.features if name in gone},
            windows=name_counts(totals.counts),
            counts=[counts[name] for name in own.features],
            usual=usual_range(own.steady(own.pick(train.cells, shaping)), streamed),
            **self._about,
        )
        return Model(density, card, None, list(self._rows.source.archive.notes), self._runner.hardware())
