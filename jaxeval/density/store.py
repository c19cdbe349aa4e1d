"""The model file: an .npz of plain arrays and one JSON header. Nothing in it is pickled."""

import json
import zipfile
import zlib
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from jaxeval.density.density import DIAGONAL, KINDS, Density
from jaxeval.density.diagonal import Diagonal
from jaxeval.density.fleet import Fleet
from jaxeval.density.formulas import columns_of, from_json
from jaxeval.density.modes import Modes
from jaxeval.density.season import SLOTS, Cycle
from jaxeval.density.shaping import Shaping
from jaxeval.density.tiles import Floats
from jaxeval.density.transforms import DOMAINS, Transform
from jaxeval.density.usual import bell_range
from jaxeval.errors import InputError
from jaxeval.version import __version__

FORMAT = 3
_HEADER = "jaxeval"


@dataclass(frozen=True)
class Card:
    """What a model knows besides its density."""

    #: The columns of the training data that are no features, each with the reason.
    left_out: dict[str, str]
    #: Training windows: `healthy` and `unverified` were fitted, `anomalous` were left out.
    windows: dict[str, int]
    #: For each feature, the finite training cells.
    counts: list[int]
    #: Each feature's usual low and high value, before any transform.
    usual: Floats
    threshold: float | None = None
    #: The windows of the sample, if the density rests on one.
    sample: int | None = None
    #: The windows that a robust fit left out.
    trimmed: int | None = None
    #: How `auto` chose.
    selection: dict[str, Any] | None = None
    #: The columns of the device and the time, the windows' spacing if it was given, and K and N of `--persist`.
    group: str | None = None
    time: str | None = None
    every: str | None = None
    persist: list[int] | None = None
    cooldown: str | None = None


def _pack_fleet(fleet: Fleet) -> tuple[dict[str, Any], dict[str, Any]]:
    header = {
        "names": list(fleet.names),
        "rows": fleet.rows.tolist(),
        "modes": [len(each) for each in fleet.modes],
        "transforms": [{name: asdict(each) for name, each in own.items()} for own in fleet.transforms],
    }
    arrays = {"mean": fleet.margins.mean, "variance": fleet.margins.variance, "levels": fleet.levels}
    arrays |= {} if fleet.usual is None else {"usual": fleet.usual}
    arrays |= {} if fleet.offsets is None else {"offsets": fleet.offsets}
    for name in Modes.__dataclass_fields__ if fleet.modes else []:
        arrays[name] = np.concatenate([getattr(each, name) for each in fleet.modes])
    return header, {f"group_{name}": array for name, array in arrays.items()}


def _transforms(stored: Any) -> dict[str, Transform]:
    return {name: Transform(**each) for name, each in dict(stored).items()}


def _unpack_fleet(header: dict[str, Any], file: Any, pooled: Density, card: Card) -> Fleet:
    fleet = Fleet(
        header["names"],
        np.array(header["rows"], np.int64),
        Diagonal(file["group_mean"], file["group_variance"], pooled.margins.penalty),
        file["group_levels"],
        pooled,
        transforms=[_transforms(own) for own in header["transforms"]],
        usual=file.get("group_usual"),
        offsets=None if pooled.shaping.offsets is None else file["group_offsets"],
    )
    if pooled.modes:
        cuts = np.cumsum(header["modes"])[:-1]
        pieces = (np.split(file[f"group_{name}"], cuts) for name in Modes.__dataclass_fields__)
        fleet = replace(fleet, modes=[Modes(*each) for each in zip(*pieces, strict=True)])
    size, width, usual = len(fleet.names) + 1, len(pooled.margins.mean), fleet.usual
    arrays = [(fleet.margins.mean, (width, size)), (fleet.margins.variance, (width, size)), (fleet.levels, (size,))]
    if fleet.offsets is not None:
        arrays.append((fleet.offsets, (width, size, SLOTS[str(pooled.shaping.season)])))
    if (
        not all(array.shape == shape and np.isfinite(array).all() for array, shape in arrays)
        or (usual is not None and usual.shape != (2, width, size))
        or {len(fleet.modes) or size, len(fleet.transforms) or size, len(fleet.rows) + 1} != {size}
        or fleet.margins.variance.min() < 0
        or not all(isinstance(name, str) for name in [card.group, *fleet.names])
    ):
        raise ValueError("its arrays do not match its groups")
    for device in range(size) if fleet.modes or fleet.transforms else []:
        _check(fleet.density(device), card)
    return fleet


def write_model(path: Path, density: Density, card: Card, fleet: Fleet | None) -> None:
    shaping, margins, about = density.shaping, density.margins, asdict(card)
    arrays = {"mean": margins.mean, "variance": margins.variance, "usual": about.pop("usual")}
    header = {
        "format": FORMAT,
        "version": __version__,
        "kind": density.kind,
        "penalty": margins.penalty,
        "features": list(shaping.features),
        "derived": dict(shaping.derived),
        "transforms": {name: asdict(each) for name, each in shaping.transforms.items()},
        "season": shaping.cycle and {"name": shaping.season, "time": shaping.cycle.time, "zone": shaping.cycle.zone},
    }
    arrays |= {} if shaping.offsets is None else {"offsets": shaping.offsets}
    about["groups"], more = _pack_fleet(fleet) if fleet else (None, {})
    arrays |= more
    text = json.dumps(header | about, allow_nan=False)
    arrays |= {_HEADER: np.frombuffer(text.encode(), np.uint8), **(asdict(density.modes) if density.modes else {})}
    with path.open("wb") as file:
        np.savez(file, **arrays)


def _check(density: Density, card: Card) -> None:
    shaping, margins, modes = density.shaping, density.margins, density.modes
    width, count, names = len(shaping.features), len(modes or ()), list(shaping.features)
    if not width or not all(isinstance(name, str) for name in names):
        raise ValueError("no feature names")
    arrays = [(margins.mean, (width,)), (margins.variance, (width,)), (card.usual, (2, width))]
    positive = [value for each in shaping.transforms.values() for value in (each.scale, each.least)]
    if modes is not None:
        arrays += [(modes.weights, (max(count, 1),)), (modes.means, (count, width))]
        arrays += [(modes.whiteners, (count, width, width))]
    if (
        not all(array.shape == shape and array.dtype == np.float64 for array, shape in arrays)
        or not (isinstance(card.left_out, dict) and isinstance(card.windows, dict))
        or not isinstance(card.threshold, int | float | None)
        or len(card.counts) != width
        or names[width - len(shaping.derived) :] != list(shaping.derived)
        or not all(map(columns_of, shaping.derived.values()))
        or not set(shaping.transforms) <= set(names)
    ):
        raise ValueError("its arrays do not match its features")
    if modes is not None:
        positive += [modes.weights.min(), np.diagonal(modes.whiteners, axis1=1, axis2=2).min()]
    if (
        min(positive, default=1) <= 0
        or not (card.persist is None or (len(card.persist) == 2 and 1 <= card.persist[0] <= card.persist[1]))
        or not all(each.name in DOMAINS and np.isfinite(each.column).all() for each in shaping.transforms.values())
        or not all(np.isfinite(array).all() for array, _ in arrays)
        or not (shaping.offsets is None or np.isfinite(shaping.offsets).all())
        or not np.isfinite([margins.penalty, card.threshold or 0.0]).all()
        or min(margins.variance.min(), margins.penalty) < 0
    ):
        raise ValueError("impossible parameters")


def _unpack(header: dict[str, Any], file: Any) -> tuple[Density, Card]:
    margins = Diagonal(file["mean"], file["variance"], header["penalty"])
    if margins.mean.shape != margins.variance.shape:
        raise ValueError("its arrays do not match each other")
    if header["format"] == 1:
        header |= {"derived": {}, "transforms": {}}
    with np.errstate(invalid="ignore"):
        header["usual"] = bell_range(margins) if header["format"] == 1 else file["usual"]
    shaping = Shaping(
        header["features"],
        {name: from_json(each) for name, each in dict(header["derived"]).items()},
        _transforms(header["transforms"]),
    )
    if season := header.get("season"):
        shaping = replace(shaping, cycle=Cycle.of(str(season["time"]), season["zone"]), offsets=file["offsets"])
        if file["offsets"].shape != (len(margins.mean), SLOTS[season["name"]]):
            raise ValueError("its arrays do not match its season")
    modes = None if header["kind"] == DIAGONAL else Modes(*(file[name] for name in Modes.__dataclass_fields__))
    card = Card(**{name: header[name] for name in Card.__dataclass_fields__ if name in header})
    return Density(header["kind"], shaping, margins, modes), card


def read_model(path: Path) -> tuple[Density, Card, Fleet | None]:
    try:
        with path.open("rb") as handle, np.lib.npyio.NpzFile(handle, allow_pickle=False) as file:
            if bad := file.zip and file.zip.testzip():  # NumPy checks a sum only if it reads to the very end.
                raise ValueError(f"{bad} fails its checksum")
            header = json.loads(bytes(file[_HEADER]))
            if header["format"] > FORMAT or header["kind"] not in KINDS:
                raise InputError(
                    f"{path} is a {header.get('kind', 'newer')} model in format {header['format']} from jaxeval "
                    f"{header.get('version')}; this is {__version__}, which reads format {FORMAT}. Upgrade jaxeval."
                )
            density, card = _unpack(header, file)
            _check(density, card)
            fleet = _unpack_fleet(header["groups"], file, density, card) if header.get("groups") else None
    except InputError:
        raise
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise InputError(
            f"Cannot read the model {path}: {error.strerror}. Give the file that `fit` or `run` wrote."
        ) from error
    except (
        OSError,
        EOFError,
        LookupError,
        TypeError,
        ValueError,
        RuntimeError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise InputError(
            f"{path} is damaged or not a jaxeval model ({error}). Give the file that `fit` or `run` wrote."
        ) from error
    return density, card, fleet
