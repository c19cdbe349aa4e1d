"""`auto`: trying kinds and transforms on a sample, and choosing on other rows.

Labels come first: a candidate is out if it finds faults worse than the best one beyond noise. Among the rest, a
dearer one must fit healthy rows better beyond noise. So few faults rule out little, and cannot steer the choice.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from jaxeval.archive.labels import FAULT, UNVERIFIED
from jaxeval.curves.contest import LEAST_INCIDENTS, Contest, Showing
from jaxeval.density.density import DIAGONAL, FULL, KINDS, MIXTURE, Density
from jaxeval.density.fleet import Fleet
from jaxeval.density.marginals import without_each
from jaxeval.density.mixture import LEAST_GAIN, gain
from jaxeval.density.season import DAYS
from jaxeval.density.shaping import Shaping
from jaxeval.density.tiles import CPU, Floats
from jaxeval.jobs.sample import Sample, joined
from jaxeval.jobs.scoring import log_density
from jaxeval.summary import Summary

#: `auto` tries a kind up to this many features.
_TRIED_FEATURES = {DIAGONAL: math.inf, FULL: 1000, MIXTURE: 300}
#: The blocks of rows that give a likelihood's standard error.
_BLOCKS = 20
#: The least gain in average precision that counts.
_LEAST_LEAD = 0.01
#: Features are dropped only on this many independent faults, and for this gain in all.
_DROP_INCIDENTS, _DROP_LEAD, _DROP_ROUNDS = 20, 0.05, 8
#: A season that leaves less than this share of the variance gets a diagonal model, unless labels rule that out.
_CYCLIC = 0.25
#: The nats a window that a season must gain, since a model with one cannot score without the time.
_SEASON_GAIN = 0.5


def tried_kinds(features: int) -> list[str]:
    return [kind for kind, most in _TRIED_FEATURES.items() if features <= most]


class Judges:
    """Windows that no candidate was fitted to."""

    def __init__(self, calm: Sample | None, faults: Sample | None, base: Shaping) -> None:
        """The samples hold the inputs of `base`."""
        self.base = base
        self.contest, self.faults, self.devices = None, 0, np.empty(0, np.intp)
        if calm is None:
            self.x, self.calm = np.empty((0, len(base.inputs))), np.empty(0, np.bool_)
            return
        parts = [calm] if faults is None else [calm, faults]
        both = joined(parts)
        self.x, self.calm = both.cells, both.codes != FAULT
        self.devices = both.about.get("device", self.devices).astype(np.intp)
        weights = np.concatenate([np.full(each.size, each.seen / each.size) for each in parts])
        weights *= both.about.get("weight", 1)
        self._verified = (both.codes != UNVERIFIED) & (weights > 0) & ~np.isnan(base.values(self.x)).all(axis=1)
        fault, times = ~self.calm[self._verified], both.about.get("time")
        if fault.any() and not fault.all():
            contest = Contest(
                fault,
                weights[self._verified],
                None if times is None else times[self._verified],
                self.devices[self._verified] if len(self.devices) else None,
            )
            self.contest, self.faults = contest if contest.incidents >= LEAST_INCIDENTS else None, int(fault.sum())

    def showing(self, scores: Floats) -> Showing:
        assert self.contest
        return self.contest.showing(scores[self._verified])

    def beyond_noise(self, lead: tuple[float, float], errors: float) -> bool:
        """Few groups give an uncertain error, which asks for more of them, much as Student's t does."""
        assert self.contest
        return lead[0] > max(errors * (1 + 2.5 / self.contest.groups) * lead[1], _LEAST_LEAD)


@dataclass(eq=False)
class _Candidate:
    density: Density | Fleet
    judges: Judges

    @property
    def optional(self) -> bool:
        """Whether it has the transforms that `auto` chose."""
        return isinstance(self.density, Density) and self.density.shaping.transforms != self.judges.base.transforms

    @cached_property
    def x(self) -> Floats:
        return self.density.shaping.pick(self.judges.x, self.judges.base)

    @cached_property
    def scores(self) -> Floats:
        if isinstance(self.density, Density):
            return self.density.scores(self.x)
        return self.density.scores(self.x, self.judges.devices, CPU) if len(self.x) else np.empty(0)

    @cached_property
    def likelihoods(self) -> Floats:
        """The healthy windows' log-densities."""
        return log_density(self.density, self.scores, self.judges.devices)[self.judges.calm]

    @cached_property
    def showing(self) -> Showing:
        return self.judges.showing(self.scores)

    def only(self, places: NDArray[np.intp]) -> "_Candidate":
        assert isinstance(self.density, Density)
        return replace(self, density=self.density.only(places))

    def fits_better(self, other: "_Candidate") -> bool:
        count = len(self.likelihoods)
        mean, error = gain(
            self.likelihoods, other.likelihoods, np.arange(count) * _BLOCKS // max(count, 1), drifting=True
        )
        seasonal = self.density.shaping.season and not other.density.shaping.season
        return mean > max(2 * error, _SEASON_GAIN if seasonal else LEAST_GAIN)

    def row(self, best: "_Candidate | None", chosen: bool) -> Summary:
        dropped = len(self.judges.base.features) - len(self.density.shaping.features)
        calm = self.likelihoods[np.isfinite(self.likelihoods)]
        return {
            "kind": self.density.kind,
            "modes": self.density.mode_count,
            "season": self.density.shaping.season,
            "transformed": len(self.density.shaping.transforms),
            "dropped": dropped,
            # With fewer features it is the density of something else.
            "log_likelihood": float(np.median(calm)) if len(calm) and not dropped else None,
            "average_precision": best and self.showing.average_precision,
            "noise": best and best.showing.lead(self.showing)[1],
            "chosen": chosen,
        }


def _best(candidates: list[_Candidate]) -> _Candidate:
    return max(candidates, key=lambda each: each.showing.average_precision)


def _contenders(candidates: list[_Candidate], judges: Judges) -> list[_Candidate]:
    """A transform nearly always fits better, but draws in the tail where faults lie: any labels must want it."""
    if not judges.contest:
        return [each for each in candidates if not (each.optional and judges.faults)]
    best = _best(candidates)
    left = [each for each in candidates if not judges.beyond_noise(best.showing.lead(each.showing), 2)]
    plain = {each.density.kind for each in left if not each.optional}
    return [each for each in left if not (each.optional and each.density.kind in plain)]


def _fittest(candidates: list[_Candidate]) -> _Candidate:
    """Of some that are in order of cost."""
    chosen = candidates[0]
    for each in candidates[1:]:
        chosen = each if each.fits_better(chosen) else chosen
    return chosen


def best_season(diagonals: Sequence[Density | Fleet], judges: Judges) -> int:
    """The place of the one that fits best. The first has no season."""
    candidates = [_Candidate(each, judges) for each in diagonals]
    return candidates.index(_fittest(candidates))


def _cyclic(candidates: list[_Candidate], contenders: list[_Candidate]) -> _Candidate | None:
    """The diagonal contender with a season, if that season is most of the variance."""
    diagonal = [each for each in contenders if each.density.kind == DIAGONAL and each.density.shaping.season]
    if not diagonal or candidates[0].density.shaping.season:
        return None
    best = _fittest(diagonal)
    plain = next(each for each in candidates if each.optional == best.optional)
    before, after = (each.density.margins.variance for each in (plain, best))
    varying = (before > 0) & (after > 0)
    return best if varying.any() and np.log(after[varying] / before[varying]).mean() < np.log(_CYCLIC) else None


def _leaner(candidate: _Candidate) -> Iterator[_Candidate]:
    """It without more and more of the features that hurt, each beyond the noise of so many tries."""
    judges = candidate.judges
    for _ in range(_DROP_ROUNDS):
        if (width := len(candidate.density.shaping.features)) == 1:
            return
        assert isinstance(candidate.density, Density)
        leads = [judges.showing(each).lead(candidate.showing) for each in without_each(candidate.density, candidate.x)]
        errors = math.sqrt(2 * math.log(width) + 2)
        hurting = [place for place, lead in enumerate(leads) if judges.beyond_noise(lead, errors)]
        if not (hurting := sorted(hurting, key=lambda place: -leads[place][0])[: width // 2]):
            return
        counts = sorted({1, (len(hurting) + 1) // 2, len(hurting)})
        leaner = _best([candidate.only(np.delete(np.arange(width), hurting[:count])) for count in counts])
        if leaner.showing.average_precision <= candidate.showing.average_precision:
            return
        yield (candidate := leaner)


def _reason(chosen: _Candidate, contenders: list[_Candidate], judges: Judges) -> str:
    fit = "none dearer fits held-out healthy windows better beyond noise"
    if not judges.contest:
        return f"With {'too few independent' if judges.faults else 'no'} labelled faults to go by, {fit}."
    if contenders == [chosen]:
        return "No other kind finds faults as well, within noise."
    return f"Of those that find faults as well as the best, within noise, {fit}."


def _cost(candidate: _Candidate) -> tuple[int, int, bool]:
    density = candidate.density
    return KINDS.index(density.kind), DAYS.get(density.shaping.season or "", 0), candidate.optional


def select(
    fitted: Sequence[Density | Fleet], judges: Judges, rows: int, *, drop: bool
) -> tuple[Density | Fleet, Summary]:
    """The chosen one of some densities that were fitted to so many `rows`, and the table of candidates."""
    base, kinds = judges.base, {each.kind for each in fitted}
    candidates = sorted((_Candidate(each, judges) for each in fitted), key=_cost)
    contenders = _contenders(candidates, judges)
    if chosen := _cyclic(candidates, contenders):
        reason = "The season is most of the variance, and no labelled faults show that another kind finds more."
    else:
        reason = _reason(chosen := _fittest(contenders), contenders, judges)
    if drop and judges.contest and judges.contest.incidents >= _DROP_INCIDENTS:
        *_, leanest = chosen, *_leaner(chosen)
        if leanest.showing.lead(chosen.showing)[0] > _DROP_LEAD:
            candidates.append(chosen := leanest)
    best = _best(candidates) if judges.contest else None
    return chosen.density, {
        "fitted": rows,
        "judged": {"healthy": int(judges.calm.sum()), "faults": judges.faults},
        "by": "labels" if best else "likelihood",
        "reason": reason,
        "dropped": [name for name in base.features if name not in chosen.density.shaping.features],
        "not_tried": [kind for kind in _TRIED_FEATURES if kind not in kinds],
        "candidates": [each.row(best, each is chosen) for each in candidates],
    }
