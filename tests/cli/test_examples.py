"""The commands that the docs and the help show."""

import re
import shlex

from lowdim.cli.parser import _COMMANDS, make_parser
from tests.reference import ROOT


def test_the_commands_in_the_docs_run(run):
    page = (ROOT / "docs/command-line.md").read_text()
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], {})
    commands = re.findall(r"^lowdim (.*?)(?: +#.*)?$", page, re.MULTILINE)
    assert {command.split()[0] for command in commands} == set(_COMMANDS) - {"warmup"}
    assert all(map(run, commands))


def test_the_examples_in_the_help_parse():
    lines = [line for _, _, examples in _COMMANDS.values() for line in examples]
    parser = make_parser()
    assert {parser.parse_args(shlex.split(line)).command for line in lines} == set(_COMMANDS)
