"""The `lowdim` command: a thin layer over the Python API.

`parser` imports nothing heavy, so that `--help` answers at once. The other modules load on use.
"""

import argparse
import contextlib
import io
import json
import math
import os
import re
import signal
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from lowdim._config import config
from lowdim.cli.parser import make_parser

_EXPECTED = ValueError, TypeError, OSError, MemoryError, ImportError


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    args = make_parser().parse_args(argv)
    # Stopping by exception lets unfinished outputs be removed.
    previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        _run(args)
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        print("lowdim: interrupted", file=sys.stderr)
        return 130
    except Exception as error:
        if args.traceback:
            raise
        _explain(error, args.flags)
        return 1
    finally:
        signal.signal(signal.SIGTERM, previous)
    return 0


def _run(args: argparse.Namespace) -> None:
    from lowdim.cli.commands import COMMANDS

    settings = {name: getattr(args, name, None) for name in ("memory", "threads", "progress")}
    with _connected(args) as client, config(**settings, client=client), warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: _say(f"lowdim: warning: {message}")
        summary = COMMANDS[args.command](args)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    print(json.dumps(_plain(summary.values)) if args.json else summary, flush=True)


def _connected(args: argparse.Namespace) -> contextlib.AbstractContextManager[Any]:
    if getattr(args, "scheduler", None) is None:
        return contextlib.nullcontext()
    from lowdim.sources.extras import require

    distributed = require("distributed", "dask", "--scheduler")
    # A client that was given a malformed address holds up the exit for a minute.
    distributed.comm.get_address_host(args.scheduler)
    return distributed.Client(args.scheduler, set_as_default=False)


def _plain(value: Any) -> Any:
    """As strict JSON has it, with null for what is not finite."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _plain(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _explain(error: Exception, flags: dict[str, str]) -> None:
    """The cause on one line, and on another the options for the Python parameters that it names."""
    message = str(error) or type(error).__name__
    if not isinstance(error, _EXPECTED):
        _say(f"lowdim: {type(error).__name__}: {message}")
        _say("This may be a fault in lowdim. Add --traceback to see where it arose.")
        return
    if isinstance(error, OSError) and error.strerror and error.filename:
        message = f"{error.strerror}: {error.filename}"
    _say(f"lowdim: {message}")
    if "missing" in flags and message.startswith(("found NaN", "found a missing value")):
        _say("--missing mean fills gaps in the features with their columns' means.")
        return
    named = re.findall(r"(?<![\w-])(?:(\w+)=|(\w+_\w+)|with (key)\b)", message)
    words = dict.fromkeys("".join(groups) for groups in named)
    said = re.findall(r"--[\w-]+", message)
    if hints := [f"{w} is {flags[w]}" for w in words if w in flags and flags[w] not in said]:
        _say(f"On the command line, {', '.join(hints)}.")


def _say(message: str) -> None:
    from lowdim._summaries.text import printable

    print(printable(" ".join(message.strip().split("\n"))), file=sys.stderr)
