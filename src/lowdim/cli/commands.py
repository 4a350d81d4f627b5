"""One function for each command. Each checks all that it can before the first pass.

What only some commands use is imported inside them, so that the others do not wait for it.
"""

import contextlib
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import lowdim
from lowdim._summaries.text import Summary, counted, feature_names, printable
from lowdim.cli.estimators import build, regression, shuffled
from lowdim.cli.inputs import Data
from lowdim.cli.opening import input_paths, is_model
from lowdim.cli.options import MISSING, READING, refuse
from lowdim.cli.outputs import Outputs
from lowdim.cli.panels import choose_panels
from lowdim.passes.sweep import require_memory
from lowdim.sources import Source
from lowdim.sources.paths import matching_paths

_OF_DATA = *READING, "columns", "drop"
_OWN_TYPE = "to kept columns, which keep their type"


def info(args: Namespace) -> Summary:
    from lowdim.cli.info import describe

    paths = input_paths(args)
    if len(paths) == 1 and is_model(paths[0]):
        refuse(args, [*_OF_DATA, "stats"], "to a saved model")
        return Outputs(args, paths).finish(lowdim.load(paths[0]), None)
    refuse(args, ["plot", "panels"], "to data; 'lowdim pca --plot' draws it")
    return describe(Data(args).source.admitting_missing(), args.stats, args.max_rows)


def pca(args: Namespace) -> Summary:
    options = "n_components", "standardize", "whiten", "solver", "tol", "random_state", *MISSING
    model, paths = build(lowdim.PCA, args, options), input_paths(args)
    if is_model(paths[0]):
        needs_rows = (
            *_OF_DATA,
            *MISSING,
            "scores",
            "sample_weight",
            "color",
            "checkpoint",
            "scheduler",
        )
        refuse(args, needs_rows, "to a saved covariance, which holds no rows")
        data, outputs = None, Outputs(args, paths)
        choose_panels(args, model, has_rows=False)
        pooled = _pooled(args)
        model = lowdim.PCA.from_covariance(pooled, **model.get_params())
        outputs.save(model, pooled)
    else:
        data = Data(args)
        outputs = _fit(args, model, data)
        if args.scores:
            model.transform(data.source, **outputs.options("scores"))
    if args.loadings:
        outputs.write(
            "loadings", model.components_, model.get_feature_names_out(), feature_names(model)
        )
    return outputs.finish(model, data)


def covariance(args: Namespace) -> Summary:
    model, data = build(lowdim.StreamingCovariance, args, ["ddof", "halflife"]), Data(args)
    return _matrices(args, _fit(args, model, data), model, data)


def merge(args: Namespace) -> Summary:
    outputs = Outputs(args, input_paths(args))
    choose_panels(args, lowdim.StreamingCovariance(), has_rows=False)
    model = _pooled(args)
    outputs.save(model, model)
    return _matrices(args, outputs, model, None)


def regress(args: Namespace) -> Summary:
    model, data = regression(args), Data(args)
    outputs = _fit(args, model, data)
    if args.predictions:
        model.predict(data.source, **outputs.options("predictions"))
    return outputs.finish(model, data)


def select(args: Namespace) -> Summary:
    options = "criterion", "n_features", "max_features", "cv", "time_limit", "threshold"
    if args.method == "correlation":
        refuse(args, ["target", "sample_weight"], "to --method correlation")
        model = build(lowdim.CorrelationFilter, args, options)
    elif args.target is None:
        raise ValueError("name the target with -y, or use --method correlation, which needs none")
    else:
        if args.criterion != "cv":
            refuse(args, ["cv", "shuffle"], "without --criterion cv")
        model = build(lowdim.SubsetSelector, args, ["method", *options])
    refuse(args, ["out_dtype"], _OWN_TYPE)
    data = Data(args)
    if args.keep is not None:
        model.set_params(keep=data.among_features(args.keep, "--keep"))
    outputs = _fit(args, model, data)
    if args.output:
        model.transform(data.source, **outputs.options("output"))
    return outputs.finish(model, data)


def isomap(args: Namespace) -> Summary:
    options = "n_components", "n_neighbors", "n_landmarks", "disconnected", "random_state"
    model, data = build(lowdim.Isomap, args, options), Data(args)
    outputs = Outputs(args, data.paths)
    choose_panels(args, model, has_rows=True)
    if args.scores:
        model.fit_transform(data.source, **outputs.options("scores"))
    else:
        model.fit(data.source)
    outputs.save(model, data)
    return outputs.finish(model, data)


def transform(args: Namespace) -> Summary:
    return _apply(args, "transform", lambda model: len(model.get_feature_names_out()))


def inverse(args: Namespace) -> Summary:
    return _apply(args, "inverse_transform", lambda model: model.n_features_in_)


def predict(args: Namespace) -> Summary:
    return _apply(args, "predict", lambda model: len(np.atleast_2d(model.coef_)))


def warmup(args: Namespace) -> Summary:
    from lowdim._warmup import warm_up

    folder = warm_up(args.dtypes)
    line = f"kernels for {', '.join(args.dtypes)} are in {folder}"
    return Summary({"dtypes": args.dtypes, "folder": folder}, [printable(line)])


def _fit(args: Namespace, model: Any, data: Data) -> Outputs:
    outputs = Outputs(args, data.paths)
    choose_panels(args, model, has_rows=True)
    # The progress outlives a failure to save the model.
    with model._checkpointing(args.checkpoint) if args.checkpoint else contextlib.nullcontext():
        with shuffled(args, model, len(data.source)):
            model.fit(data.source, data.y, **data.fit_options)
        outputs.save(model, data)
    return outputs


def _pooled(args: Namespace) -> Any:
    """The saved covariances, merged in order. Only two are in memory at once."""
    total, seen = None, set()
    for path in input_paths(args):
        if path.resolve() in seen:
            raise ValueError(f"{path} is given twice, so its rows would count twice")
        seen.add(path.resolve())
        part = lowdim.load(path)
        if not isinstance(part, lowdim.StreamingCovariance):
            raise ValueError(
                f"{path} holds {type(part).__name__}, not what 'lowdim covariance --model' saves"
            )
        try:
            if total is not None and part.ddof != total.ddof:
                raise ValueError(f"its ddof is {part.ddof:g}, and theirs is {total.ddof:g}")
            if total is not None and part._picked != total._picked:
                total._picked = None
            total = part if total is None else total.merge(part)
        except ValueError as error:
            raise ValueError(f"{path} does not match the files before it: {error}") from None
    return total


def _matrices(args: Namespace, outputs: Outputs, model: Any, data: Data | None) -> Summary:
    for name in ("covariance", "correlation"):
        if getattr(args, name):
            p = model.n_features_in_
            require_memory(16 * p * p, f"The {name} of {p:,} columns")
            names = feature_names(model)
            outputs.write(name, getattr(model, f"{name}_"), names, names)
    return outputs.finish(model, data)


def _apply(args: Namespace, method: str, output_width: Callable[[Any], int]) -> Summary:
    if is_model(input_paths(args)[0]) and not is_model(matching_paths(args.saved)[0]):
        raise ValueError(f"{args.saved} is not a saved model; name the model first, then the data")
    model = lowdim.load(args.saved)
    if not hasattr(model, method):
        raise ValueError(f"{args.saved} holds {type(model).__name__}, which has no {method}")
    if method == "transform" and hasattr(model, "support_"):
        refuse(args, ["out_dtype"], _OWN_TYPE)
    data = Data(args, None if method == "inverse_transform" else model._picked, model._beside)
    width = output_width(model)
    if _is_like_input(args.output, data.source, width):
        raise ValueError(f"the output {args.output} looks like an input; remove it if it is not")
    outputs = Outputs(args, [*data.paths, Path(args.saved).expanduser()])
    if hasattr(args, "plot"):
        choose_panels(args, model, has_rows=True)
    n = len(data.source)
    values, lines = {}, [f"{counted(n, 'row')}, {counted(width, 'column')}"]
    if data.y is not None:
        values["r2"] = model.score(data.source, data.y)
        lines.append(f"R2 {values['r2']:z.4f}")
    result = getattr(model, method)(data.features, **outputs.options("output"))
    dtype = str(result.dtype) if hasattr(result, "dtype") else args.out_dtype
    is_flat = method == "predict" and np.ndim(model.coef_) == 1
    values |= {"shape": [n] if is_flat else [n, width], "dtype": dtype}
    lines[0] += f" of {dtype}" if dtype else ""
    return outputs.finish(model, data, Summary(values, lines))


def _is_like_input(path: str, source: Source, output_width: int) -> bool:
    """With the output forgotten, a shell pattern's last match takes its place."""
    first = source.shards[0]
    if not Path(path).exists() or Path(path).suffix != getattr(first.path, "suffix", None):
        return False
    try:
        found = lowdim.scan(path)
    except (OSError, ValueError):
        return False
    is_alike = found.shape[1] == first.shape[1] and found.column_names == first.column_names
    return is_alike and (bool(found.column_names) or found.shape[1] != output_width)


COMMANDS: dict[str, Callable[[Namespace], Summary]] = {
    command.__name__: command
    for command in (
        info, pca, transform, inverse, covariance, merge, regress, predict, select, isomap, warmup,
    )
}  # fmt: skip
