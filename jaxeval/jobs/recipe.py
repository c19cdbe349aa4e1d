"""What to fit: the options that `fit` and `run` share, checked before any work starts."""

import os
import re
from typing import Any

import numpy as np

from jaxeval.archive.archive import Archive, fold
from jaxeval.density.density import DIAGONAL, FULL, KINDS, MIXTURE, cell_seconds
from jaxeval.density.formulas import Formula, columns_of, parse, renamed
from jaxeval.density.shaping import Shaping
from jaxeval.density.tiles import Floats
from jaxeval.density.transforms import DOMAINS, Transform, choose_transform, fit_transform, takes
from jaxeval.errors import InputError
from jaxeval.jobs.sample import bounded
from jaxeval.jobs.seasons import Seasoning
from jaxeval.options import Settings, count, named_pairs, wanted_by

AUTO, NONE = "auto", "none"

MOST_FEATURES = {FULL: 10_000, MIXTURE: 1_000}
#: About how many features × features matrices a full fit holds at once, and how many more for each thread.
_MATRICES, _THREAD_MATRICES = 8, 6
_SAMPLE_ROWS, _SAMPLE_CELLS = 20_000, 4_000_000
_TRANSFORMS = {re.sub("[-_ ]", "", name): name for name in (AUTO, NONE, *DOMAINS)}


class Recipe:
    def __init__(
        self,
        kind: str,
        transform: Settings,
        derive: Settings,
        *,
        robust: bool,
        drop: bool,
        sample: Any,
        seed: int,
        by_device: bool,
        season: str | None = None,
        time: str | None = None,
        timezone: str | None = None,
    ) -> None:
        self.kind, self.robust, self.drop, self.seed = str(kind).strip().lower(), robust, drop, seed
        self.by_device = by_device
        if self.kind not in (*KINDS, AUTO):
            raise InputError(f"--kind {kind!r} is not a model kind. Use {', '.join(KINDS)} or {AUTO}.")
        self.seasoning = Seasoning.of(season, time, timezone, choosing=self.kind == AUTO)
        self._sample = None if sample is None else count(sample, "--sample", 10, 10**7)
        self._patterns = []
        for pattern, name in named_pairs(transform, ","):
            if (known := _TRANSFORMS.get(re.sub("[-_ ]", "", name.lower()))) is None:
                raise InputError(
                    f"--transform {name!r} is not a transform. Use {', '.join(_TRANSFORMS.values())}, "
                    "for every feature or for some, as in 'latency*=log'."
                )
            self._patterns.append((pattern, known))
        self._formulas: list[tuple[str, Formula]] = []
        for name, text in named_pairs(derive, "\n"):
            if not name or "=" in name:
                raise InputError(f"--derive {text!r} needs one name and one formula, as in 'load = cpu / requests'.")
            self._formulas.append((name, parse(text)))
        #: For each feature that may be transformed, a transform's name or `auto`.
        self.wanted: dict[str, str] = {}

    def _derived(self, archive: Archive, roles: dict[str | None, str]) -> dict[str, Formula]:
        derived: dict[str, Formula] = {}
        for name, formula in self._formulas:
            if archive.find(name) is not None or fold(name) in map(fold, derived):
                raise InputError(f"--derive makes {name!r}, but there is such a column already. Choose another name.")
            derived[name] = renamed(formula, lambda column: archive.column(column, "--derive"))
            for column in columns_of(derived[name]):
                if column in roles:
                    raise InputError(f"Column {column!r} is the {roles[column]}, so --derive cannot use it.")
                archive.require_numeric(column, "Derive features from columns of numbers.")
        return derived

    def shaping(self, archive: Archive, columns: list[str], roles: dict[str | None, str], threads: int) -> Shaping:
        """The features before any transform. It also settles which transforms are wanted."""
        derived = self._derived(archive, roles)
        features = [*columns, *derived]
        self._require_room(len(features), threads)
        default = [name for pattern, name in self._patterns if not pattern] or [
            AUTO if self.kind == AUTO and not self.by_device else NONE
        ]
        wanted = dict.fromkeys(features, default[-1])
        for pattern, name in (each for each in self._patterns if each[0]):
            wanted |= dict.fromkeys(wanted_by(pattern, features, "--transform"), name)
        self.wanted = {feature: name for feature, name in wanted.items() if name != NONE}
        return Shaping(features, derived)

    def _require_room(self, features: int, threads: int) -> None:
        if self.kind not in MOST_FEATURES:
            return
        needed = 8 * features**2 * (_MATRICES + _THREAD_MATRICES * threads)
        there = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else needed
        if features > MOST_FEATURES[self.kind] or needed > there:
            why = f"the limit is {MOST_FEATURES[self.kind]:,}"
            if features <= MOST_FEATURES[self.kind]:
                why = f"with --threads {threads} it needs {needed / 1e9:.0f} of this machine's {there / 1e9:.0f} GB"
            other = FULL if self.kind == MIXTURE and features <= MOST_FEATURES[FULL] else DIAGONAL
            raise InputError(
                f"A {self.kind} model of {features:,} features is too large: each covariance takes "
                f"{8 * features**2 / 1e9:,.2f} GB, and {why}. Use --kind {other}, or fewer --features."
            )

    @property
    def plain(self) -> bool:
        """Whether one pass gives the density, with no sample behind it."""
        whole = self.kind == DIAGONAL or (self.kind == FULL and not self.seasoning.seasons)
        return whole and not (self.wanted or self.robust)

    def sample_size(self, features: int, most: int = _SAMPLE_ROWS) -> int:
        least = 4 * features if self.kind == FULL else 0
        return self._sample or max(bounded(min(most, _SAMPLE_ROWS), _SAMPLE_CELLS, features), least)

    def cost(self, shaping: Shaping) -> tuple[int, float]:
        """As far as it is known before the fit."""
        named = sum(name != AUTO for name in self.wanted.values())
        return len(shaping.inputs), cell_seconds(len(shaping.features), int(self.kind in (FULL, MIXTURE)), named)

    def transforms(self, shaping: Shaping, x: Floats, place: str, *, auto: bool) -> dict[str, Transform]:
        """Fits the named ones to a sample, or with `auto` chooses the others. A constant stays as it is."""
        found = {}
        for feature, values in zip(shaping.features, np.ascontiguousarray(shaping.values(x).T), strict=True):
            if (name := self.wanted.get(feature)) is None or (name == AUTO) != auto:
                continue
            if not len(values := values[np.isfinite(values)]) or values.min() == values.max() or not values.std():
                continue
            if not auto and not takes(name, values.min()):
                raise self.outside(feature, place, f"{values.min():g}")
            if transform := choose_transform(values) if auto else fit_transform(name, values):
                found[feature] = transform
        return found

    def seasoned(self, shaping: Shaping, x: Floats) -> Shaping:
        """With the season that was asked for, if any, fitted to a sample."""
        wanted = self.seasoning
        return shaping.with_season(x, wanted.seasons[0], wanted.days) if wanted.required else shaping

    def outside(self, feature: str, place: str, what: str) -> InputError:
        name = self.wanted[feature]
        return InputError(
            f"{name} takes values {DOMAINS[name]}, but training feature {feature!r} of {place} holds {what}. "
            f"Give it yeo-johnson, which takes any, or auto: --transform '{feature}=auto'."
        )
