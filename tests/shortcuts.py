"""Spares tests the parts of a run that they are not about, and that other tests cover."""

import contextlib
import functools

import pytest

_ABOUT_POLICY = (
    "registry/",
    "steps/test_changed_specs.py",
    "steps/test_evaluate.py",
    "steps/test_monthly_retraining.py",
    "steps/test_retraining.py",
    "test_state_machine.py",
    "training/",
    "tuning/",
    "validation/",
)
"""These never look at a chart."""
_ABOUT_SPLITS = ("preprocessing/test_timeline.py", "preprocessing/test_panels.py")
_ABOUT_MODELS = ("export/", "golden/test_golden_models.py", "models/", "steps/test_report.py", "test_personal_data.py")


@contextlib.contextmanager
def for_test(path):
    """Patches this process while a test and its fixtures run. `path` is that of its file, below tests/."""
    with pytest.MonkeyPatch.context() as patch:
        if path.startswith(_ABOUT_POLICY + _ABOUT_SPLITS + _ABOUT_MODELS):
            patch.setattr("prefect_tensorflow.export.scoring._load", _remembering_load())
        if path.startswith(_ABOUT_POLICY):
            patch.setattr("matplotlib.figure.Figure.savefig", lambda figure, file, **options: file.write(b"<svg/>"))
        yield


@functools.cache
def _remembering_load():
    """Returns a `_load` that keeps the latest models. Tests that copy one root would each load its model again."""
    from prefect_tensorflow.export import scoring

    load, loaded = scoring._load, {}

    def load_once(files, workspace):
        # The files are read each time, so that damage shows as it does without this.
        content = tuple(file.read(workspace) for path, file in files.items() if not path.startswith(scoring.ASSETS))
        loaded[content] = loaded.pop(content) if content in loaded else load(files, workspace)
        if len(loaded) > 8:
            del loaded[next(iter(loaded))]
        return loaded[content]

    return load_once
