"""The model file: an .npz of plain arrays and one JSON header. Nothing in it is pickled."""

import json
import zipfile
import zlib
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from jaxeval.density.diagonal import Diagonal
from jaxeval.errors import InputError
from jaxeval.version import __version__

FORMAT = 1
_HEADER = "jaxeval"


@dataclass(frozen=True)
class Card:
    """What a model knows besides its density."""

    features: list[str]
    #: The other columns of the training data, each with the reason.
    left_out: dict[str, str]
    #: Training windows: `healthy` and `unverified` were fitted, `anomalous` were left out.
    windows: dict[str, int]
    #: For each feature, the finite training cells.
    counts: list[int]
    threshold: float | None = None


def write_model(path: Path, density: Diagonal, card: Card) -> None:
    header = {"format": FORMAT, "version": __version__, "kind": density.kind, "penalty": density.penalty}
    text = json.dumps(header | asdict(card), allow_nan=False)
    with path.open("wb") as file:
        np.savez(file, jaxeval=np.frombuffer(text.encode(), np.uint8), mean=density.mean, variance=density.variance)


def _check(density: Diagonal, card: Card) -> None:
    shape = (len(card.features),)
    arrays = (density.mean, density.variance)
    if not card.features or not all(isinstance(name, str) for name in card.features):
        raise ValueError("no feature names")
    if not all(array.shape == shape and array.dtype == np.float64 for array in arrays) or len(card.counts) != shape[0]:
        raise ValueError("its arrays do not match its features")
    numbers = np.concatenate([*arrays, [density.penalty, card.threshold or 0.0]])
    if not np.isfinite(numbers).all() or (density.variance < 0).any() or density.penalty < 0:
        raise ValueError("impossible parameters")


def read_model(path: Path) -> tuple[Diagonal, Card]:
    try:
        with path.open("rb") as handle, np.lib.npyio.NpzFile(handle, allow_pickle=False) as file:
            header = json.loads(file[_HEADER].tobytes())
            if header["format"] > FORMAT or header["kind"] != Diagonal.kind:
                raise InputError(
                    f"{path} is a {header['kind']} model in format {header['format']} from jaxeval "
                    f"{header['version']}; this is {__version__}, which reads format {FORMAT}. Upgrade jaxeval."
                )
            density = Diagonal(file["mean"], file["variance"], header["penalty"])
        card = Card(**{name: header[name] for name in Card.__dataclass_fields__})
        _check(density, card)
    except InputError:
        raise
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise InputError(
            f"Cannot read the model {path}: {error.strerror}. Give the file that `fit` or `run` wrote."
        ) from error
    except (OSError, EOFError, KeyError, TypeError, ValueError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"{path} is damaged or not a jaxeval model ({error}). Give the file that `fit` or `run` wrote."
        ) from error
    return density, card
