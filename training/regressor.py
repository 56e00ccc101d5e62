"""`training.Regressor`: any kind of model as a scikit-learn estimator."""

from dataclasses import fields
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    MultiOutputMixin,
    RegressorMixin,
    TransformerMixin,
)
from sklearn.metrics import r2_score
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from refh.arrays import Floats
from refh.errors import OptionError, RecordingError
from refh.families import POISSON
from refh.fields import FieldValues
from refh.offline import gather, scan_recording
from refh.recording import Recording
from training.learning.data import MIN_LABELS
from training.learning.options import FitOptions
from training.learning.pipeline import fit_model

_NUMBERS_OR_NAN = {"dtype": np.float64, "ensure_all_finite": "allow-nan"}


class Regressor(
    ClassNamePrefixFeaturesOutMixin,
    MultiOutputMixin,
    RegressorMixin,
    TransformerMixin,
    BaseEstimator,
):
    """A decoder over rows that are consecutive frames, the oldest first.

    Each call of `predict` or `transform` is a new stream, so a row's result depends on the rows
    before it. Cross-validate with `TimeSeriesSplit`, and never shuffle. A NaN in `X` is a missing
    value, and one in `y` an unlabelled frame.

    Args:
        bin_s: The width of a frame, in seconds.
        model: The kind of model. It and the arguments not listed here are those of `fit_model`.
        features: Whether the columns of `X` are real-valued features, and not counts. With
            `"auto"`, a column is counts if it has only whole numbers from zero up in `fit`.

    Attributes:
        model_: The fitted `refh.Model`, which can be saved and served. Its channels are named by
            the numbers of their columns, with the counts first.
    """

    def __init__(
        self,
        bin_s: float,
        model: str = FitOptions.model,
        *,
        features: bool | Literal["auto"] = "auto",
        hidden: int | None = None,
        seed: int = FitOptions.seed,
        recipe: str = FitOptions.recipe,
        family: str | None = None,
        updates: int | None = None,
        rate_scale: float | None = None,
        layers: int | None = None,
        dropout: float | None = None,
        track: bool = FitOptions.track,
        device: str = "auto",
    ) -> None:
        self.bin_s = bin_s
        self.model = model
        self.features = features
        self.hidden = hidden
        self.seed = seed
        self.recipe = recipe
        self.family = family
        self.updates = updates
        self.rate_scale = rate_scale
        self.layers = layers
        self.dropout = dropout
        self.track = track
        self.device = device

    def fit(self, X: ArrayLike, y: ArrayLike | None = None, trial: ArrayLike | None = None) -> Self:
        """Train on all of (T, N) frames, with (T,) or (T, K) behaviour.

        Without `y`, the model can only `transform`. The filter restarts where `trial` changes.
        """
        frames = validate_data(self, X, **_NUMBERS_OR_NAN)
        behavior = None if y is None else _checked_labels(y)
        self._is_one_output = behavior is not None and behavior.ndim == 1
        self._is_feature = self._feature_columns(frames)
        recording = self._recording(frames, trial, behavior)
        # A grid of NumPy's numbers is as good as one of Python's.
        given = {name: np.asarray(value).item() for name, value in self.get_params().items()}
        names = [field.name for field in fields(FitOptions) if field.name in given]
        options = {name: given[name] for name in names}
        self.model_ = fit_model(recording, **options, holdout=0, device=self.device)
        hidden = self.model_.filter(recording[:1]).hidden
        self._n_features_out = 0 if hidden is None else hidden.shape[1]
        return self

    def predict(
        self, X: ArrayLike, trial: ArrayLike | None = None, return_std: bool = False
    ) -> Floats | tuple[Floats, Floats]:
        """Return the decoded behaviour, and with `return_std` its errors' standard deviations."""
        check_is_fitted(self)
        if not self.model_.info.output_names:
            raise OptionError("this Regressor was fitted without y, so it cannot predict; give y")
        outputs = self._filter(X, trial, ["decoded", "decoded_sd"])
        columns = 0 if self._is_one_output else slice(None)
        decoded: Floats = outputs["decoded"][:, columns]
        if return_std:
            return decoded, outputs["decoded_sd"][:, columns]
        return decoded

    def transform(self, X: ArrayLike, trial: ArrayLike | None = None) -> Floats:
        """Return the (T, H) hidden means."""
        check_is_fitted(self)
        if self._n_features_out == 0:
            raise OptionError(f"a {self.model} model has no hidden units; use another kind")
        hidden: Floats = self._filter(X, trial, ["hidden"])["hidden"]
        return hidden

    def fit_transform(
        self, X: ArrayLike, y: ArrayLike | None = None, trial: ArrayLike | None = None
    ) -> Floats:
        """Do `fit` and then `transform`, with the same trials in both."""
        return self.fit(X, y, trial).transform(X, trial)

    def score(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        trial: ArrayLike | None = None,
    ) -> float:
        """Return the mean R² of the outputs, over the frames in which all of them are labelled."""
        decoded = np.asarray(self.predict(X, trial))
        truth = check_array(y, ensure_2d=False, **_NUMBERS_OR_NAN)
        labelled = np.isfinite(truth).reshape(len(truth), -1).all(axis=1)
        weights = None if sample_weight is None else np.asarray(sample_weight)[labelled]
        return float(r2_score(truth[labelled], decoded[labelled], sample_weight=weights))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.target_tags.required = False
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    def _feature_columns(self, frames: Floats) -> NDArray[np.bool_]:
        """Say of each column whether it is a real-valued feature."""
        if self.features not in ("auto", True, False):
            raise OptionError(f'features is {self.features!r}; expected "auto", True or False')
        if self.features == "auto" and self.family is None:
            return np.asarray(~POISSON.is_valid(np.nan_to_num(frames)).all(axis=0))
        return np.full(frames.shape[1], self.features != "auto" and self.features)

    def _recording(
        self, frames: Floats, trial: ArrayLike | None, behavior: Floats | None = None
    ) -> Recording:
        """Return the frames as a recording, with the counts and the features apart."""
        ids = np.arange(frames.shape[1]).astype(str)
        counts = frames[:, ~self._is_feature]
        if self.family is None and not POISSON.is_valid(np.nan_to_num(counts)).all():
            raise RecordingError(
                "a column of X that is taken for counts has other values than whole numbers from "
                "0 to 65,535; give counts, or fit with features=True"
            )
        return Recording(
            counts,
            self.bin_s,
            channel_ids=ids[~self._is_feature].tolist(),
            observed=~np.isnan(counts),
            features=frames[:, self._is_feature],
            feature_ids=ids[self._is_feature].tolist(),
            behavior=behavior,
            trial=trial,
        )

    def _filter(self, X: ArrayLike, trial: ArrayLike | None, wanted: list[str]) -> FieldValues:
        """Stream the frames through the fitted model, and return the wanted fields."""
        frames = validate_data(self, X, reset=False, **_NUMBERS_OR_NAN)
        model = self.model_
        blocks = scan_recording(model.backend, model.info, self._recording(frames, trial), wanted)
        return gather(blocks, len(frames))


def _checked_labels(y: ArrayLike) -> Floats:
    """Return the behaviour as an array. Refuse a column that a fit would leave out."""
    behavior: Floats = check_array(y, ensure_2d=False, input_name="y", **_NUMBERS_OR_NAN)
    labels = np.atleast_1d(np.isfinite(behavior).sum(axis=0))
    if labels.min() < MIN_LABELS:
        raise RecordingError(
            f"column {labels.argmin()} of y has {labels.min()} labels, and at least {MIN_LABELS} "
            "are needed; label more frames, or leave that column out"
        )
    return behavior
