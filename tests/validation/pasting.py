"""Follows the advice of a stop as a user would."""

import json
import subprocess
import sys


def pasted(spec, reason):
    """The spec with the settings in the last line of the reason, as a shell hands them to a command."""
    echo = f"{sys.executable} -S -c 'import json, sys; print(json.dumps(sys.argv[1:]))' {reason.splitlines()[-1]}"
    arguments = json.loads(subprocess.run(["sh", "-c", echo], capture_output=True, check=True).stdout)
    assert set(arguments[::2]) == {"--set"}
    return spec.with_overrides(arguments[1::2])
