"""The `lowdim` command: a thin layer over the Python API."""

import argparse
import json
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import lowdim

_EXAMPLES = """examples:
  lowdim pca data.npy -k 10 --model pca.npz --scores scores.npy
  lowdim pca 'shards/*.npy' -k 0.95 --standardize --memory 256MiB
  lowdim pca data.bin --dtype float32 --width 768 -k 64 --model pca.npz
  lowdim transform pca.npz new.npy scores.npy
  lowdim warmup float32
"""
_TABLE_ROWS = 20
_COMMON_DTYPES = ["float64", "float32", "float16", "int8", "uint8"]


def main(argv: Sequence[str] | None = None) -> int:
    args = _parser().parse_args(argv)
    # Stopping by exception lets unfinished outputs be removed.
    previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        with lowdim.config(memory=args.memory, threads=args.threads, progress=args.progress):
            report, text = args.run(args)
        print(json.dumps(report) if args.json else text)
    except (ValueError, TypeError, OSError, MemoryError) as error:
        print(f"lowdim: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("lowdim: interrupted", file=sys.stderr)
        return 130
    finally:
        signal.signal(signal.SIGTERM, previous)
    return 0


def _pca(args: argparse.Namespace) -> tuple[dict[str, Any], str]:
    source = _scan(args)
    _check_outputs([args.model, args.scores], source.paths, args.force)
    pca = lowdim.PCA(args.k, standardize=args.standardize, whiten=args.whiten)
    if args.scores:
        pca.fit_transform(source, out=args.scores, dtype=args.out_dtype)
    else:
        pca.fit(source)
    if args.model:
        pca.save(args.model)
    report = {
        "n_samples": pca.n_samples_,
        "n_features": pca.n_features_in_,
        "n_components": pca.n_components_,
        "explained_variance": pca.explained_variance_.tolist(),
        "explained_variance_ratio": pca.explained_variance_ratio_.tolist(),
        "solver": pca.solver_,
        "n_passes": pca.n_passes_,
        "model": args.model,
        "scores": args.scores,
    }
    written = [f"wrote {path}" for path in (args.model, args.scores) if path]
    return report, "\n".join(_variance_table(pca) + written)


def _variance_table(pca: Any) -> list[str]:
    ratios = pca.explained_variance_ratio_
    rows = [
        f"{i + 1:>9}  {variance:>12.6g}  {ratio:>7.2%}  {total:>10.2%}"
        for i, (variance, ratio, total) in enumerate(
            zip(pca.explained_variance_, ratios, ratios.cumsum(), strict=True)
        )
    ]
    if len(rows) > _TABLE_ROWS:
        rows[_TABLE_ROWS - 2 : -1] = [f"{'...':>9}"]
    title = f"{pca.n_samples_:,} rows, {pca.n_features_in_:,} columns, {pca.n_passes_} pass(es)"
    return [title, "component      variance    share  cumulative", *rows]


def _transform(args: argparse.Namespace) -> tuple[dict[str, Any], str]:
    model, source = lowdim.load(args.model), _scan(args)
    if not hasattr(model, "transform"):
        raise ValueError(f"{args.model} holds a {type(model).__name__}, which cannot transform")
    _check_outputs([args.output], [*source.paths, Path(args.model)], args.force)
    if _is_like_input(args.output, source) and model.n_components_ != source.shape[1]:
        raise ValueError(f"the output {args.output} looks like an input; remove it if it is not")
    scores = model.transform(source, out=args.output, dtype=args.out_dtype)
    report = {"output": args.output, "shape": scores.shape, "dtype": str(scores.dtype)}
    return report, f"wrote {args.output}: {len(scores):,} x {scores.shape[1]} {scores.dtype}"


def _warmup(args: argparse.Namespace) -> tuple[dict[str, Any], str]:
    from lowdim._warmup import warm_up

    folder = warm_up(args.dtypes)
    report = {"dtypes": args.dtypes, "folder": folder}
    return report, f"kernels for {', '.join(args.dtypes)} are in {folder}"


def _scan(args: argparse.Namespace) -> Any:
    from lowdim.sources.scan import natural_order

    if args.input == sorted(args.input) != sorted(args.input, key=natural_order):
        raise ValueError(
            "the files come in alphabetical order, with 10 before 2; quote the pattern, as in "
            "'part*.npy', to take them in numerical order"
        )
    return lowdim.scan(
        args.input,
        dtype=args.dtype,
        shape=None if args.width is None else (-1, args.width),
        order=args.order,
        offset=args.offset,
        key=args.key,
        columns=args.columns,
    )


def _is_like_input(path: str, source: Any) -> bool:
    """With the output forgotten, a shell pattern's last match takes its place."""
    try:
        return lowdim.scan(path).shape[1] == source.shards[0].shape[1]
    except (OSError, ValueError):
        return False


def _check_outputs(outputs: list[str | None], inputs: list[Path], force: bool) -> None:
    from lowdim.sources.outputs import check_output_path

    targets = [check_output_path(path, inputs) for path in outputs if path]
    if len(set(targets)) < len(targets):
        raise ValueError(f"two outputs name the same file, {targets[0]}")
    for target in targets:
        if target.exists() and not force:
            raise ValueError(f"{target} exists; use --force to replace it")


def components(text: str) -> int | float:
    return int(text) if text.isdigit() else float(text)


def columns(text: str) -> slice | list[int]:
    if ":" in text:
        return slice(*(int(part) if part else None for part in text.split(":")))
    return [int(part) for part in text.split(",")]


def _parser() -> argparse.ArgumentParser:
    style: dict[str, Any] = {
        "epilog": _EXAMPLES,
        "formatter_class": argparse.RawDescriptionHelpFormatter,
    }
    parser = argparse.ArgumentParser("lowdim", description=lowdim.__doc__, **style)
    parser.add_argument("--version", action="version", version=f"lowdim {lowdim.__version__}")
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")

    def command(name: str, run: Any, summary: str) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=summary, description=summary, **style)
        sub.set_defaults(run=run)
        return sub

    pca = command("pca", _pca, "find principal components")
    _add_input(pca)
    pca.add_argument("-k", type=components, help="a count or a variance fraction (default: all)")
    pca.add_argument("--standardize", action="store_true", help="give the columns unit variance")
    pca.add_argument("--whiten", action="store_true", help="give the scores unit variance")
    pca.add_argument("--model", metavar="M.npz", help="save the model")
    pca.add_argument("--scores", metavar="OUT.npy", help="write the reduced rows")
    _add_shared(pca)

    transform = command("transform", _transform, "reduce rows with a saved model")
    transform.add_argument("model", metavar="M.npz")
    _add_input(transform)
    transform.add_argument("output", metavar="OUT.npy")
    _add_shared(transform)

    warmup = command("warmup", _warmup, "compile the kernels ahead, as for a container image")
    help_text = f"the input types to compile for (default: {' '.join(_COMMON_DTYPES)})"
    warmup.add_argument(
        "dtypes", nargs="*", default=_COMMON_DTYPES, metavar="DTYPE", help=help_text
    )
    warmup.add_argument("--json", action="store_true", help="print JSON in place of text")
    warmup.set_defaults(memory=None, threads=None, progress=None)
    return parser


def _add_input(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("input", nargs="+", metavar="IN", help=".npy, .npz or raw files, or a glob")
    group = parser.add_argument_group("reading")
    group.add_argument("--columns", type=columns, help="such as 0,3,4 or 10:20, counted from 0")
    group.add_argument("--key", help="the array of an .npz file")
    group.add_argument("--dtype", help="of a raw file, such as float32 or '>i2'")
    group.add_argument("--width", type=int, help="the columns of a raw file")
    group.add_argument("--order", choices=["C", "F"], default="C", help="F: column after column")
    group.add_argument("--offset", type=int, default=0, help="the bytes before a raw file's data")


def _add_shared(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("writing")
    group.add_argument("--out-dtype", choices=["float16", "float32", "float64"])
    group.add_argument("--force", action="store_true", help="replace existing outputs")
    group.add_argument("--json", action="store_true", help="print JSON in place of text")
    group = parser.add_argument_group("resources")
    group.add_argument("--memory", help="the memory budget (default: 512MiB)")
    group.add_argument("--threads", type=int, help="default: every CPU")
    group.add_argument("--progress", action=argparse.BooleanOptionalAction)
