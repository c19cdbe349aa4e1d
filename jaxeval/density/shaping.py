"""From the columns that are read to the values that a density describes: derive features, transform them, and
take off their season."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from jaxeval.density.formulas import Formula, columns_of, evaluate, renamed
from jaxeval.density.grouped import slots_in
from jaxeval.density.season import Cycle, sample_offsets, season_of
from jaxeval.density.tiles import ONE_THREAD, Batching, Floats
from jaxeval.density.transforms import Transform, transformed

#: The first input that is a feature, how many are, and each derived feature's formula, with inputs named by places.
_Program = tuple[int, int, tuple[Formula, ...]]


def _values(xp: ModuleType, x: Any, program: _Program) -> Any:
    first, plain, formulas = program
    derived = [evaluate(formula, lambda place: x[:, int(place)])[:, None] for formula in formulas]
    return xp.concatenate([x[:, first : first + plain], *derived], axis=1) if derived else x[:, first:]


def _seasonal(x: Any, by_slot: Any) -> Any:
    return by_slot[slots_in(x[:, 0], len(by_slot))]


@partial(jax.jit, static_argnames=("program", "powers", "whole"), compiler_options=ONE_THREAD)
def _shape(
    x: jax.Array,
    places: jax.Array,
    order: jax.Array,
    table: jax.Array,
    by_slot: jax.Array | None,
    *,
    program: _Program,
    powers: bool,
    whole: bool,
) -> tuple[jax.Array, jax.Array]:
    values, total = _values(jnp, x.astype(jnp.float64), program), jnp.zeros(len(x))
    if len(places):
        every = len(places) == len(order)
        # Without the barrier, the logs are worked out once for the values and again for the slopes.
        y, slopes = transformed(
            jnp, values if every else values[:, places], table[:, None, :], powers, jax.lax.optimization_barrier
        )
        total = slopes.sum(axis=1) if whole else slopes @ jnp.ones(len(places))
        values = y if every else jnp.concatenate([values, y], axis=1)[:, order]
    return values if by_slot is None else values - _seasonal(x, by_slot), total


@dataclass(frozen=True)
class Shaping:
    #: The columns that are features as they are, and then the derived ones.
    features: Sequence[str]
    derived: Mapping[str, Formula] = field(default_factory=dict)
    transforms: Mapping[str, Transform] = field(default_factory=dict)
    #: With one, it is the first input.
    cycle: Cycle | None = None
    #: (features, slots): what the season adds to the transformed features.
    offsets: Floats | None = None

    @cached_property
    def inputs(self) -> list[str]:
        """The columns to read."""
        plain = self.features[: len(self.features) - len(self.derived)]
        used = [name for each in self.derived.values() for name in columns_of(each)]
        return [*dict.fromkeys([*filter(None, [self.cycle]), *plain, *used])]

    @property
    def season(self) -> str | None:
        return season_of(self.offsets)

    @property
    def direct(self) -> bool:
        """Whether each feature is one column, perhaps less its season."""
        return not (self.derived or self.transforms)

    @property
    def idle(self) -> bool:
        return self.direct and not self.cycle

    def timeless(self) -> "Shaping":
        return replace(self, cycle=None, offsets=None)

    @cached_property
    def _by_slot(self) -> Floats | None:
        return None if self.offsets is None else self.offsets.T.copy()

    def shift(self, x: Floats) -> Any:
        """What the season adds to a host matrix's features. It is unknown, and 0, for those that are transformed."""
        return _seasonal(x, self._by_slot) * [name not in self.transforms for name in self.features]

    def steady(self, x: Floats) -> Floats:
        """A host matrix's features less that shift."""
        return self.values(x) if self.offsets is None else self.values(x) - self.shift(x)

    @cached_property
    def _program(self) -> _Program:
        places = {name: str(place) for place, name in enumerate(self.inputs)}
        formulas = tuple(
            renamed(self.derived[name], places.__getitem__) for name in self.features if name in self.derived
        )
        return int(bool(self.cycle)), len(self.features) - len(formulas), formulas

    @cached_property
    def _changed(self) -> tuple[NDArray[np.intp], NDArray[np.intp], Floats]:
        """The transformed features' places, each feature's place once those are appended, and their table."""
        places = np.array([place for place, name in enumerate(self.features) if name in self.transforms], np.intp)
        order = np.arange(len(self.features))
        order[places] = len(order) + np.arange(len(places))
        return places, order, np.array([self.transforms[self.features[place]].column for place in places]).T.copy()

    @cached_property
    def usual_slope(self) -> float:
        return sum(each.slope for each in self.transforms.values())

    def only(self, places: NDArray[np.intp]) -> "Shaping":
        names = dict.fromkeys(self.features[place] for place in places)
        return Shaping(
            list(names),
            {name: each for name, each in self.derived.items() if name in names},
            {name: each for name, each in self.transforms.items() if name in names},
            self.cycle,
            None if self.offsets is None else self.offsets[places],
        )

    def places_in(self, other: "Shaping") -> list[int]:
        """Where its inputs stand among the other's."""
        places = {name: place for place, name in enumerate(other.inputs)}
        return [places[name] for name in self.inputs]

    def pick(self, x: Floats, other: "Shaping") -> Floats:
        """Its inputs from a matrix of the other's."""
        return x if self.inputs == other.inputs else x[:, self.places_in(other)]

    def for_fitting(self) -> "Shaping":
        """A value outside a transform's domain becomes infinite, and so is left out."""
        return replace(self, transforms={name: replace(each, outside=np.inf) for name, each in self.transforms.items()})

    @np.errstate(all="ignore")
    def values(self, x: Floats) -> Floats:
        """The features of a host matrix of inputs, before any transform."""
        return _values(np, x, self._program)

    def columns(self, inputs: Iterator[Any]) -> Iterator[Any]:
        """The same one column at a time, after the cycle's. With derived features, it holds them all."""
        first, plain, formulas = self._program
        if not formulas:
            return inputs
        held = list(inputs)
        with np.errstate(all="ignore"):
            derived = [evaluate(each, lambda place: held[int(place)].astype(np.float64)) for each in formulas]
        return iter([*held[: first + plain], *derived])

    @np.errstate(all="ignore")
    def on_host(self, x: Floats) -> tuple[Floats, Any]:
        """The values that the density describes, and how far each one's log-slope is from its usual one."""
        values, (places, _, table) = self.values(x), self._changed
        slopes: Floats = np.zeros((len(x), 1))
        if len(places):
            values, slopes = values.copy(), np.zeros(values.shape)
            values[:, places], slopes[:, places] = transformed(np, values[:, places], table)
            slopes[:, places] -= [self.transforms[self.features[place]].slope for place in places]
        return values if self.offsets is None else values - _seasonal(x, self._by_slot), slopes

    def with_season(self, x: Floats, season: str, days: float) -> "Shaping":
        """Fits the offsets to a sample that spans so many days."""
        values = replace(self, offsets=None).for_fitting().on_host(x)[0]
        return replace(self, offsets=sample_offsets(values, x[:, 0], season, days))

    def __call__(self, tile: Any, batching: Batching) -> tuple[Any, Any]:
        """A tile's transformed features, and each row's log-Jacobian."""
        if self.idle:
            return tile, 0.0
        powers = any(each.power or each.name == "yeo-johnson" for each in self.transforms.values())
        values, slopes = _shape(
            tile, *self._changed, self._by_slot, program=self._program, powers=powers, whole=batching.whole
        )
        return values, batching.xp.asarray(slopes)
