"""Each command's arguments and help."""

import argparse
import difflib
import re
from collections.abc import Callable
from typing import Any, NoReturn

import lowdim
from lowdim.cli import options
from lowdim.cli.options import Parser, switch

_COMMON_DTYPES = ["float64", "float32", "float16", "int8", "uint8"]
_SAVE = "save the model"


class _Parser(argparse.ArgumentParser):
    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.allow_abbrev = False  # or a new option could break a script that shortens an old one
        self._negative_number_matcher = re.compile(r"-\.?\d")  # so that -3: and -1,-2 are values

    def parse_known_args(self, *args: Any, **options: Any) -> Any:
        """Refuse an unknown option here, so that the message points to the command's own help."""
        parsed, unknown = super().parse_known_args(*args, **options)
        if unknown:
            near = difflib.get_close_matches(unknown[0], self._option_string_actions, 1, 0.8)
            hint = f" (did you mean {near[0]}?)" if near else ""
            self.error(f"unrecognized arguments: {' '.join(unknown)}{hint}")
        return parsed, unknown

    def error(self, message: str) -> NoReturn:
        """Without the usage, which would bury the cause."""
        from lowdim._summaries.text import printable

        self.exit(2, f"{self.prog}: {printable(message)}\nSee '{self.prog} --help'.\n")


def make_parser() -> Parser:
    epilog = _examples([examples[0] for _, _, examples in _COMMANDS.values()])
    style: dict[str, Any] = {"formatter_class": argparse.RawDescriptionHelpFormatter}
    epilog += "\n\n'lowdim COMMAND --help' lists a command's options."
    parser = _Parser("lowdim", description=lowdim.__doc__, epilog=epilog, **style)
    parser.add_argument("-V", "--version", action="version", version=f"lowdim {lowdim.__version__}")
    commands = parser.add_subparsers(
        title="commands", dest="command", required=True, metavar="COMMAND"
    )
    for name, (summary, add_arguments, examples) in _COMMANDS.items():
        sub = commands.add_parser(
            name, help=summary, description=summary, epilog=_examples(examples), **style
        )
        add_arguments(sub)
        folds = name in ("pca", "covariance", "regress", "select")
        options.add_general(sub, has_data=name != "warmup", folds=folds)
        needed = [action.metavar for action in sub._actions if not action.option_strings]
        sub.usage = f"lowdim {name} {' '.join(map(str, needed))} [options]".replace("IN", "IN...")
        flags = {act.dest: act.option_strings[0] for act in sub._actions if act.option_strings}
        sub.set_defaults(flags=flags)
    return parser


def _examples(commands: list[str]) -> str:
    return "\n".join(["examples:", *(f"  lowdim {command}" for command in commands)])


def _info(parser: Parser) -> None:
    options.add_input(parser, "data files, a quoted pattern, or a saved model")
    switch(parser, "--stats", "read every row, for each column's range, mean and missing values")
    options.add_picture(parser, "those of a saved model that need no data")
    switch(parser, "--force", "replace an existing picture")
    options.add_reading(parser)


def _pca(parser: Parser) -> None:
    options.add_input(parser, "data files, a quoted pattern, or a saved covariance")
    help = "a count, or a fraction of the variance (default: all)"
    parser.add_argument("-k", dest="n_components", type=options.components, metavar="K", help=help)
    switch(parser, "--standardize", "give the columns unit variance")
    switch(parser, "--whiten", "give the scores unit variance")
    options.add_missing(parser)
    options.add_weights(parser)
    parser.add_argument("--solver", help="such as lanczos, gram or sketch (default: auto)")
    parser.add_argument("--tol", type=float, help="the relative error allowed in each variance")
    options.add_seed(parser, "for the solvers that start at random")
    options.add_writing(
        parser,
        model=_SAVE,
        scores="write the reduced rows",
        loadings="write the components, one a row",
    )
    panels = "scree, scores, biplot, loadings, reconstruction (default: scree,scores)"
    options.add_picture(parser, panels, has_rows=True)
    options.add_reading(parser)


def _apply(parser: Parser, what: str = "data files, or a quoted pattern") -> None:
    parser.add_argument("saved", metavar="M.npz", help="a saved model")
    options.add_input(parser, what)
    parser.add_argument("output", metavar="OUT", help="the table to write")
    options.add_writing(parser)
    options.add_reading(parser)


def _transform(parser: Parser) -> None:
    options.add_picture(parser, "as for the command that fitted (default: scores)", has_rows=True)
    _apply(parser)


def _inverse(parser: Parser) -> None:
    _apply(parser, "files of scores, or a quoted pattern")


def _predict(parser: Parser) -> None:
    options.add_target(parser, "the true values, to report R2 against")
    _apply(parser)


def _matrices(parser: Parser) -> None:
    options.add_writing(
        parser,
        model="save the sums, for merge or pca",
        covariance="write the covariance matrix",
        correlation="write the correlation matrix",
    )
    options.add_picture(parser, "correlation")


def _covariance(parser: Parser) -> None:
    options.add_input(parser)
    add = parser.add_argument
    add("--ddof", type=float, help="divide by the rows less this (default: 1)")
    add("--halflife", type=float, metavar="ROWS", help="the later rows that halve a row's weight")
    options.add_weights(parser)
    _matrices(parser)
    options.add_reading(parser)


def _merge(parser: Parser) -> None:
    options.add_input(parser, "covariances saved with --model, or a quoted pattern")
    _matrices(parser)


def _regress(parser: Parser) -> None:
    options.add_input(parser)
    options.add_target(parser, "what to predict (required)", required=True)
    add, numbers = parser.add_argument, options.numbers
    methods = ["ols", "ridge", "lasso", "elastic-net", "pcr"]
    add("--method", choices=methods, default="ols", help="default: ols, which is least squares")
    add("--alpha", type=numbers, help="a penalty, or a list to choose from (default: chosen)")
    add("--l1-ratio", type=numbers, metavar="SHARE", help="elastic-net: the L1 share, or a list")
    add("-k", dest="n_components", type=int, metavar="K", help="pcr: components (default: chosen)")
    add("--max-components", type=int, metavar="K", help="pcr: the most to try")
    options.add_folds(parser, "default: 5, or leave-one-out for ridge")
    add("--rule", choices=["min", "1se"], help="1se: the simplest within a standard error")
    add("--eps", type=float, help="the least penalty to try, over the largest (default: 0.001)")
    add("--tol", type=float, help="the relative duality gap to stop at")
    add("--max-iter", type=int, metavar="N", help="the most steps for each penalty")
    switch(parser, "--standardize", "treat the columns alike, whatever their units")
    switch(parser, "--positive", "allow no negative coefficient")
    switch(parser, "--no-intercept", "fit through the origin", dest="fit_intercept", const=False)
    options.add_missing(parser)
    options.add_weights(parser)
    options.add_writing(parser, model=_SAVE, predictions="write the fitted values")
    options.add_picture(parser, "cv, coefficients (default: those that apply)")
    options.add_reading(parser)


def _select(parser: Parser) -> None:
    options.add_input(parser)
    options.add_target(parser, "what the columns should predict")
    add = parser.add_argument
    methods = ["stepwise", "best", "forward", "backward", "correlation"]
    add("--method", choices=methods, help="default: stepwise; correlation needs no target")
    add("--criterion", choices=["bic", "ebic", "aic", "cp", "adjr2", "cv"], help="default: bic")
    add("-k", dest="n_features", type=int, metavar="K", help="keep exactly this many")
    add("--max-features", type=int, metavar="K", help="the largest size to try")
    add("--keep", type=options.columns, metavar="COLUMNS", help="those that must stay")
    options.add_folds(parser, "for --criterion cv (default: 5)")
    add("--time-limit", type=float, metavar="SECONDS", help="best: then take the best so far")
    add("--threshold", type=float, help="correlation: the most allowed (default: 0.95)")
    options.add_weights(parser)
    options.add_writing(parser, model=_SAVE, output="write the kept columns")
    options.add_picture(parser, "criterion, coefficients (default: both)")
    options.add_reading(parser)


def _isomap(parser: Parser) -> None:
    options.add_input(parser)
    add = parser.add_argument
    add("-k", dest="n_components", type=int, metavar="K", help="dimensions (default: 2)")
    add("--neighbors", dest="n_neighbors", type=int, metavar="N", help="default: 10")
    add("--landmarks", dest="n_landmarks", type=int, metavar="N", help="default: all rows")
    add("--disconnected", choices=["raise", "bridge"], help="bridge: join a graph's pieces")
    options.add_seed(parser, "for the choice of landmarks")
    options.add_writing(parser, model=_SAVE, scores="write the coordinates")
    options.add_picture(parser, "scree, scores (default: both)", has_rows=True)
    options.add_reading(parser)


def _warmup(parser: Parser) -> None:
    help = f"the input types to compile for (default: {' '.join(_COMMON_DTYPES)})"
    parser.add_argument(
        "dtypes", nargs="*", default=_COMMON_DTYPES, metavar="[DTYPE...]", help=help
    )


_COMMANDS: dict[str, tuple[str, Callable[[Parser], None], list[str]]] = {
    "info": (
        "show what a data file or a saved model holds",
        _info,
        ["info table.csv --stats", "info 'part*.npy'", "info pca.npz --plot scree.png"],
    ),
    "pca": (
        "find principal components",
        _pca,
        [
            "pca data.npy -k 10 --model pca.npz --scores scores.npy",
            "pca 'part*.npy' -k 0.95 --standardize --memory 256MiB",
            "pca data.bin --dtype float32 --width 20 -k 8 --json",
            "pca table.csv --standardize --plot biplot.png --panels biplot --color group",
        ],
    ),
    "transform": (
        "reduce rows with a saved model",
        _transform,
        ["transform pca.npz new.npy reduced.npy --out-dtype float16"],
    ),
    "inverse": (
        "rebuild rows from their scores",
        _inverse,
        ["inverse pca.npz scores.npy rebuilt.npy"],
    ),
    "covariance": (
        "find the means, covariances and correlations",
        _covariance,
        [
            "covariance part1.npy --model sums1.npz",
            "covariance table.csv --correlation r.csv --plot r.png",
        ],
    ),
    "merge": (
        "pool saved covariances, as if of one file",
        _merge,
        ["merge 'sums*.npz' --model total.npz", "pca total.npz -k 5"],
    ),
    "regress": (
        "fit least squares, ridge, the lasso, the elastic net or PCR",
        _regress,
        [
            "regress table.csv -y price --method lasso --standardize --model lasso.npz",
            "regress table.csv -y price --columns age,area",
            "regress data.npy -y y.npy --method ridge --alpha 0.1,1,10,100 --plot cv.png",
        ],
    ),
    "predict": (
        "predict with a saved regression",
        _predict,
        ["predict lasso.npz table.csv predictions.csv"],
    ),
    "select": (
        "keep some of the columns",
        _select,
        [
            "select table.csv -y price --method best --plot bic.png",
            "select table.csv --method correlation --threshold 0.9 --output kept.parquet",
        ],
    ),
    "isomap": (
        "unroll data that lies on a curved surface",
        _isomap,
        ["isomap data.npy --neighbors 12 --scores flat.npy --plot flat.png"],
    ),
    "warmup": ("compile the kernels ahead, as for a container image", _warmup, ["warmup float32"]),
}
