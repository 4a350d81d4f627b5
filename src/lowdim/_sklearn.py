"""The scikit-learn protocol, spoken without importing scikit-learn."""

import sys
import warnings
from typing import Any, Self

import numpy as np

from lowdim._model import Model
from lowdim.sources.extras import require
from lowdim.sources.shard import Array

_CONTAINERS = ("default", "pandas", "polars")


class Estimator(Model):
    def __sklearn_is_fitted__(self) -> bool:
        return self._is_fitted()

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import InputTags, Tags, TargetTags

        return Tags(None, TargetTags(required=False), input_tags=InputTags(sparse=True))


class Regressor(Estimator):
    _several_targets = True

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import RegressorTags

        tags = super().__sklearn_tags__()
        tags.estimator_type, tags.regressor_tags = "regressor", RegressorTags()
        tags.target_tags.required, tags.target_tags.multi_output = True, self._several_targets
        return tags


def warn_of_column_vector() -> None:
    exceptions = sys.modules.get("sklearn.exceptions")
    category = exceptions.DataConversionWarning if exceptions else UserWarning
    message = "A column-vector y was passed when a 1d array was expected; it is taken as 1-D"
    warnings.warn(message, category, stacklevel=4)


class Transformer(Estimator):
    _sklearn_output_config: dict[str, str] | None = None  # `sklearn.clone` copies this name

    def _output_count(self) -> int:
        raise NotImplementedError

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import TransformerTags

        tags = super().__sklearn_tags__()
        tags.transformer_tags = TransformerTags(preserves_dtype=["float64", "float32"])
        return tags

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """The names of the output columns, such as `pca0` and `pca1`."""
        self._check_fitted()
        if input_features is not None:
            known = getattr(self, "feature_names_in_", None)
            if known is not None and list(known) != list(input_features):
                raise ValueError("input_features is not equal to feature_names_in_")
            if len(input_features) != self.n_features_in_:
                raise ValueError(
                    "input_features should have length equal to number of features "
                    f"({self.n_features_in_}), got {len(input_features)}"
                )
        return np.array(self._output_names(self._output_count()), dtype=object)

    def _output_names(self, count: int) -> list[str]:
        return [f"{type(self).__name__.lower()}{i}" for i in range(count)]

    def set_output(self, *, transform: str | None = None) -> Self:
        """Have `transform` return arrays (`"default"`), or `"pandas"` or `"polars"` frames."""
        if transform is not None:
            if transform not in _CONTAINERS:
                raise ValueError(f"transform must be one of {_CONTAINERS}, not {transform!r}")
            self._sklearn_output_config = {"transform": transform}
        return self

    def _contain(self, result: Array, X: Any) -> Any:
        """Put the transform of `X` in the container that was asked for."""
        if self._sklearn_output_config:
            container = self._sklearn_output_config["transform"]
        elif sklearn := sys.modules.get("sklearn"):
            container = sklearn.get_config()["transform_output"]
        else:
            return result
        if container == "pandas":
            pandas = require("pandas", "frames", "Output as a frame")
            index = X.index if isinstance(X, pandas.DataFrame) else None
            return pandas.DataFrame(result, index, self.get_feature_names_out(), copy=False)
        if container == "polars":
            polars = require("polars", "frames", "Output as a frame")
            return polars.DataFrame(result, list(self.get_feature_names_out()), orient="row")
        return result
