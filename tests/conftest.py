import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from hypothesis import settings

ROOT = str(Path(__file__).parents[1])

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
# A job in the background inherits an ignored Ctrl-C, which some tests press.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption("--kills", type=int, default=3, help="how many fits to kill and resume")
    parser.addoption("--mutations", type=int, default=300, help="how many damaged files to open")


@pytest.fixture
def python(tmp_path):
    """Run a script in a fresh process, in a scratch folder, and return what it printed."""

    def run(script, *args, **environment):
        command = [sys.executable, "-c", textwrap.dedent(script), *map(str, args)]
        env = {k: str(v) for k, v in (os.environ | environment).items() if v is not None}
        env["PYTHONPATH"] = os.pathsep.join(filter(None, [env.get("PYTHONPATH"), ROOT]))
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, cwd=tmp_path, env=env
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run
