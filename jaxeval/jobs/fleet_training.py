"""From a recipe and training rows to a model for each device.

One pass gives every device's moments, perhaps by slot of a season, which are all that a plain diagonal model needs.
The others also take a sample of each device, after counting its rows, and a plain full one its products.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from jaxeval.density.borrowing import borrowed, diagonal_fleet, fit_fleet, sample_moments
from jaxeval.density.density import DIAGONAL, FULL, MIXTURE
from jaxeval.density.fleet import OWN_ROWS, Fleet, by_device
from jaxeval.density.full import Products
from jaxeval.density.grouped import pooled_moments
from jaxeval.density.mixture import held_out
from jaxeval.density.moments import Moments
from jaxeval.density.robust import find_screen
from jaxeval.density.season import fit_offsets
from jaxeval.density.shaping import Shaping
from jaxeval.density.store import Card
from jaxeval.density.tiles import Floats
from jaxeval.density.usual import bell_range, usual_range
from jaxeval.errors import InputError
from jaxeval.execution.runner import Runner
from jaxeval.jobs.fleet_survey import FleetSurvey, FleetTotals, census
from jaxeval.jobs.model import Model
from jaxeval.jobs.recipe import AUTO, Recipe
from jaxeval.jobs.sample import Sample, Samplers, joined
from jaxeval.jobs.scoring import map_on_samples, on_samples
from jaxeval.jobs.selection import Judges, best_season, select, tried_kinds
from jaxeval.jobs.source import name_counts
from jaxeval.jobs.split import TRAIN, VALIDATION
from jaxeval.jobs.survey import Survey
from jaxeval.jobs.training import Rounds, check_totals, judging_quotas

#: All the devices' samples aim at this many cells, and may hold the second; their covariances may hold the third.
_SAMPLE_CELLS, _MOST_SAMPLE_CELLS, _MOST_COVARIANCE_CELLS = 20_000_000, 200_000_000, 50_000_000
#: `auto` tries a kind on up to this many devices.
_TRIED_DEVICES = {DIAGONAL: np.inf, FULL: 2000, MIXTURE: 50}
#: A robust fit screens a device with this many sampled rows.
_SCREENED_ROWS = 100


def diagonal_model(
    totals: FleetTotals, base: Shaping, days: float, left_out: dict[str, str], check: Callable[[Moments], None]
) -> Model:
    """The model of each device. Moments that are by slot give a season, over so many days."""
    (names, rows, moments), width, offsets = totals.in_order(), len(base.features), None
    if names and (slots := len(moments.count) // width) > 1:
        every = zip(moments.arrays, pooled_moments(moments).arrays, strict=True)
        shaped = (np.column_stack(each).reshape(width, slots, -1).swapaxes(1, 2) for each in every)
        offsets, moments = fit_offsets(Moments(*shaped), days)
        moments = Moments(*(each[:, :-1] for each in moments.arrays))
    check(whole := pooled_moments(moments) if names else Moments.empty(width))
    seen = np.flatnonzero(whole.count)
    if not whole.count.all():
        moments, offsets = Moments(*(each[seen] for each in moments.arrays)), None if offsets is None else offsets[seen]
    fleet = diagonal_fleet(names, rows, base.only(seen), borrowed(moments, rows), offsets)
    absent = {base.features[j]: "no training values" for j in np.flatnonzero(whole.count == 0).tolist()}
    card = Card(
        left_out | absent, name_counts(totals.counts), whole.count[seen].tolist(), bell_range(fleet.pooled.margins)
    )
    return Model(fleet.pooled, card, fleet)


class FleetTraining:
    def __init__(self, recipe: Recipe, base: Shaping, rows: Rounds, runner: Runner) -> None:
        self._recipe, self._base, self._rows, self._runner = recipe, base, rows, runner
        self._kinds, self._about = [recipe.kind], dict[str, Any]()

    def _shares(self) -> dict[str, tuple[int, float]]:
        """What to sample of each device: nothing, if moments will do. It also settles the kinds to try."""
        recipe, width = self._recipe, len(self._base.features)
        if recipe.plain and recipe.kind == DIAGONAL:
            return {}
        counts = census(*self._rows, self._runner)
        size = recipe.sample_size(width, max(_SAMPLE_CELLS // (width * max(len(counts), 1)), OWN_ROWS))
        sampled = width * sum(min(count, size) for count in counts.values())
        fits = sampled <= _MOST_SAMPLE_CELLS, len(counts) * width**2 <= _MOST_COVARIANCE_CELLS
        if recipe.kind == AUTO:
            tried = [kind for kind in tried_kinds(width) if len(counts) <= _TRIED_DEVICES[kind]]
            self._kinds = tried if all(fits) else [DIAGONAL]
            if self._kinds == [DIAGONAL] and not (recipe.wanted or recipe.robust):
                return {}
        if not fits[0] or (self._kinds != [DIAGONAL] and not fits[1]):
            raise InputError(
                f"Such a model for each of {len(counts):,} devices with {width:,} features is too large. Use "
                "--kind diagonal without --transform or --robust, or fewer --features, or --pooled."
            )
        return {name: (number, size / count) for number, (name, count) in enumerate(counts.items())}

    def _each(self, work: Callable[[Any], Any], items: list[Any]) -> list[Any]:
        return map_on_samples(work, items, self._runner.threads)

    def _split(self, sample: Sample, devices: int) -> list[Floats]:
        """Each device's cells, and last an even sample of all."""
        found = [sample.cells[:0]] * devices
        for device, rows in by_device(sample.about["device"].astype(np.intp)):
            found[device] = sample.cells[rows]
        return [*found, sample.cells[np.sort(sample.keys.argsort()[: self._recipe.sample_size(sample.cells.shape[1])])]]

    def _transformed(self, shaping: Shaping, x: Floats, *, auto: bool) -> Shaping:
        found = self._recipe.transforms(shaping, x, self._rows.source.archive.name, auto=auto)
        return replace(shaping, transforms={**shaping.transforms, **found})

    def _shapings(self, shaping: Shaping, samples: list[Floats], rows: Any) -> list[Shaping]:
        """A device with enough rows has its own transforms, except of features that it lacks."""
        if not self._recipe.wanted:
            return [shaping] * len(samples)

        def own(x: Floats) -> Shaping:
            return self._transformed(self._transformed(shaping, x, auto=False), x, auto=True)

        def of_device(device: int) -> Shaping:
            if rows[device] < OWN_ROWS:
                return shared
            absent = set(np.compress(~np.isfinite(shaping.values(samples[device])).any(axis=0), shaping.features))
            lent = {name: each for name, each in shared.transforms.items() if name in absent}
            return replace(shaping, transforms={**own(samples[device]).transforms, **lent})

        shared = own(samples[-1])
        return [*self._each(of_device, list(range(len(rows)))), shared]

    def _screened(self, shaping: Shaping, train: Sample) -> Sample:
        def odd(rows: Any) -> Any:
            x = train.cells[rows]
            if np.isfinite(shaping.values(x)).any(axis=1).sum() < _SCREENED_ROWS:
                return rows[:0]
            own = self._recipe.seasoned(self._transformed(shaping, x, auto=False), x)
            screen = find_screen(self._kinds[-1], own, x, self._recipe.seed)
            return rows[screen.pilot.scores(x) < screen.cut]

        trimmed = np.concatenate(
            self._each(odd, [rows for _, rows in by_device(train.about["device"].astype(np.intp))])
        )
        self._about["trimmed"] = len(trimmed)
        return train.only(np.delete(np.arange(train.size), trimmed))

    def _judges(self, plain: Fleet, aside: Sample | None, judged: Rounds | None, clock: str | None) -> Judges:
        source, split = judged or self._rows
        samplers = Samplers(**judging_quotas(judged, len(self._base.inputs)))
        survey = Survey(source.reader, self._base, self._recipe.seed, clock=clock, fleet=plain.names)
        replace(survey, judged=VALIDATION if judged else TRAIN).run(source, split, self._runner, samplers, "Sampling")
        calm, faults = (
            each and each._replace(cells=plain.shaping.pick(each.cells, self._base))
            for each in map(samplers.get, ("calm", "faults"))
        )
        return Judges(calm or aside, faults, plain.shaping)

    def _on_samples(self, plain: Fleet, totals: FleetTotals, judged: Rounds | None, clock: str | None) -> Fleet:
        recipe, shaping, train = self._recipe, plain.shaping, joined(totals.samples)
        train, sampled = train._replace(cells=shaping.pick(train.cells, self._base)), train.size < train.seen
        if recipe.robust:
            train = self._screened(shaping, train)
            moments = sample_moments([shaping.values(x) for x in self._split(train, len(plain.names))[:-1]])
            plain = diagonal_fleet(plain.names, plain.rows, shaping, borrowed(moments, plain.rows))
        samples = self._split(train, len(plain.names))
        shapings, products = self._shapings(shaping, samples, plain.rows), None
        if totals.products and shaping.features == self._base.features:
            products = [totals.products[name] for name in plain.names]
            products.append(reduce(Products.merge, products))

        def fitted(kinds: list[str], samples: list[Floats], season: str | None) -> list[Fleet]:
            days = recipe.seasoning.days
            own = [
                each.with_season(x, season, days) if season else each.timeless()
                for each, x in zip(shapings, samples, strict=True)
            ]
            samples = [own[-1].pick(x, shaping) for x in samples]
            return self._each(lambda kind: fit_fleet(kind, plain, own, samples, products, recipe.seed), kinds)

        fleet, seasons = None, recipe.seasoning.seasons
        season = seasons[0] if recipe.seasoning.required else None
        if recipe.kind == AUTO:
            aside = np.zeros(train.size, np.bool_)
            for _, rows in [] if judged else by_device(train.about["device"].astype(np.intp)):
                aside[rows] = held_out(len(rows))[0]
            judges = self._judges(plain, train.only(aside) if aside.any() else None, judged, clock)
            some = self._split(train.only(~aside), len(plain.names))
            tried = fitted(self._kinds, some, season)
            seasonal = [fitted([DIAGONAL], some, name)[0] for name in seasons if not season]
            with on_samples():
                best = best_season([tried[0], *seasonal], judges)
            tried += seasonal + (fitted(self._kinds[1:], some, seasons[best - 1]) if best else [])
            with on_samples():
                chosen, self._about["selection"] = select(tried, judges, int((~aside).sum()), drop=False)
            self._kinds, season, fleet = [chosen.kind], chosen.shaping.season, chosen if judged else None
        fleet = fleet or fitted(self._kinds, samples, season)[0]
        assert isinstance(fleet, Fleet)
        if sampled and not products and (fleet.kind != DIAGONAL or fleet.transforms or season or recipe.robust):
            self._about["sample"] = train.size
        steady = (fleet.density(n).shaping.steady(fleet.shaping.pick(x, shaping)) for n, x in enumerate(samples))
        usual = [usual_range(values, plain.density(n).margins) for n, values in enumerate(steady)]
        return replace(fleet, usual=np.stack(usual, axis=-1))

    def model(self, left_out: dict[str, str], judged: Rounds | None, clock: str | None) -> Model:
        recipe, base, (source, split) = self._recipe, self._base, self._rows
        shares, wanted = self._shares(), recipe.seasoning
        slots = 0 if shares else wanted.slots
        if not (shares or slots) and base.cycle:  # Too large a fleet for `auto` to try anything.
            base = base.timeless()
            source = source.reading(base.inputs)
        reader = source.reader if recipe.by_device else replace(source.reader, groups=None)
        clock_of_sample = None if judged or recipe.kind != AUTO else clock
        survey = FleetSurvey(
            reader, base, recipe.seed, shares, recipe.plain and recipe.kind == FULL, clock_of_sample, slots
        )
        totals = survey.run(source, split, self._runner)
        model = diagonal_model(totals, base, wanted.days, left_out, partial(check_totals, source, base, totals.counts))
        if totals.samples and model.fleet:
            fleet = self._on_samples(model.fleet, totals, judged, clock)
            assert fleet.usual is not None
            model = Model(fleet.pooled, replace(model.card, usual=fleet.usual[:, :, -1].copy(), **self._about), fleet)
        model = model if recipe.by_device else replace(model, fleet=None)
        return replace(model, notes=list(source.archive.notes), hardware=self._runner.hardware())
