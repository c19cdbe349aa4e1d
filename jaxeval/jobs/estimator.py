"""A model with scikit-learn's interface for outlier detectors. It does not need scikit-learn."""

from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from jaxeval.curves.spill import Scores
from jaxeval.errors import InputError
from jaxeval.jobs.fit import fit
from jaxeval.jobs.model import Model
from jaxeval.options import Settings, rate


class NotFittedError(InputError, AttributeError):
    """Like scikit-learn's, it is both a ValueError and an AttributeError."""


@dataclass(eq=False)
class GaussianDetector:
    """Higher scores are more normal, and `predict` gives +1 for an inlier and −1 for an outlier.

    `contamination` is the share of training windows that are to count as outliers. `transforms` and `random_state` are
    the `transform` and `seed` of `jaxeval.fit`, and the others are as there.
    """

    kind: str = "diagonal"
    contamination: float = 0.001
    transforms: Settings = None
    robust: bool = False
    random_state: int | None = 0
    device: str = "auto"
    threads: int | None = None

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    def set_params(self, **params: Any) -> Self:
        for name, value in params.items():
            if name not in self.__dataclass_fields__:
                raise InputError(f"GaussianDetector has no parameter {name!r}. It has {', '.join(asdict(self))}.")
            setattr(self, name, value)
        return self

    @property
    def _where(self) -> dict[str, Any]:
        return {"device": self.device, "threads": self.threads, "progress": False}

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fits every row. As for scikit-learn's own outlier detectors, `y` is ignored."""
        share, seed = rate(self.contamination, "contamination"), self.random_state or 0
        model = fit(
            X, kind=self.kind, transform=self.transforms, robust=self.robust, seed=seed, season="none", **self._where
        )
        scores = np.asarray(model.score(X, **self._where))
        self.offset_ = float(np.quantile(scores[np.isfinite(scores)], share))
        self.model_: Model = model.with_threshold(self.offset_)
        self.n_features_in_ = len(model.features) + len(model.card.left_out)
        if hasattr(X, "columns") and all(isinstance(name, str) for name in X.columns):
            self.feature_names_in_ = np.array(X.columns, object)
        return self

    def score_samples(self, X: Any) -> Scores:
        """Each row's log-density."""
        if not hasattr(self, "model_"):
            raise NotFittedError("This GaussianDetector is not fitted yet. Call `fit` first.")
        return np.asarray(self.model_.score(X, **self._where))

    def decision_function(self, X: Any) -> Scores:
        """Negative for an outlier."""
        return self.score_samples(X) - self.offset_

    def predict(self, X: Any) -> NDArray[np.int64]:
        return np.where(self.decision_function(X) < 0, -1, 1)

    def fit_predict(self, X: Any, y: Any = None) -> NDArray[np.int64]:
        return self.fit(X).predict(X)

    def __sklearn_tags__(self) -> Any:
        """Only scikit-learn calls this."""
        from sklearn.utils import InputTags, Tags, TargetTags

        return Tags("outlier_detector", TargetTags(required=False), input_tags=InputTags(allow_nan=True))
