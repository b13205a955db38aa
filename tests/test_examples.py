import runpy
import shutil

import pytest
from support import REPOSITORY, run_steps

from prefect_tensorflow import Spec

EXAMPLES = REPOSITORY / "examples"


@pytest.mark.slow
@pytest.mark.parametrize("name", [path.stem for path in sorted(EXAMPLES.glob("*/*.yaml"))])
def test_an_example_publishes_a_model(tmp_path, name):
    folder = shutil.copytree(EXAMPLES, tmp_path / "examples", ignore=shutil.ignore_patterns("runs", "data")) / name
    if (folder / "make_data.py").exists():
        runpy.run_path(str(folder / "make_data.py"))
    spec = Spec.load(folder / f"{name}.yaml")
    result = run_steps(spec)
    assert result.status == "published", result.reason
    assert spec.evaluate.gates or result.metrics["accuracy"] > 0.85
