"""For what is shared by a whole process: the thread pool and the loaded code."""

import os
import subprocess
import sys


def run_python(script, **environment):
    run = subprocess.run(
        [sys.executable, "-c", script], env=os.environ | environment, capture_output=True, text=True, timeout=120
    )
    assert run.returncode == 0, run.stderr
    return run.stdout
