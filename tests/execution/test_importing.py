"""Imports that are put off until a module is used."""

import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow
PRELUDE = "import inspect, sys\nfrom prefect_tensorflow.execution.importing import deferred_imports\n"


def run_python(script):
    finished = subprocess.run([sys.executable, "-c", PRELUDE + script], capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr


def test_a_deferred_module_is_imported_when_it_is_used():
    run_python("""
with deferred_imports():
    from scipy import signal
    inspect.getmodule(inspect.currentframe())
    from scipy.stats.contingency import margins
assert "scipy.signal" not in sys.modules
assert list(signal.convolve([1, 2], [1, 1])) == [1, 3, 2]
assert sys.modules["scipy.stats"].contingency.margins is margins
""")


@pytest.mark.long
def test_keras_and_xgboost_do_without_the_deferred_modules_and_can_still_use_them():
    pytest.importorskip("sklearn")
    run_python("""
with deferred_imports():
    import keras, xgboost
assert not {"scipy.signal", "scipy.stats", "sklearn.model_selection"} & set(sys.modules)
rows, labels = [[number] for number in range(20)], [0] * 10 + [1] * 10
assert len(xgboost.cv({}, xgboost.DMatrix(rows, labels), num_boost_round=2, stratified=True)) == 2
assert xgboost.XGBClassifier(n_estimators=5).fit(rows, labels).score(rows, labels) == 1
""")


def test_a_first_ctrl_c_waits_for_the_end_of_the_imports_and_a_second_does_not():
    run_python("""
import signal
from prefect_tensorflow.execution.importing import uninterrupted
signal.signal(signal.SIGINT, signal.default_int_handler)
for presses in (0, 1, 2):
    events = []
    try:
        with uninterrupted():
            for _ in range(presses):
                signal.raise_signal(signal.SIGINT)
            events.append("imported")
    except KeyboardInterrupt:
        events.append("interrupted")
    assert events == [["imported"], ["imported", "interrupted"], ["interrupted"]][presses], events
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
""")
