"""Seeded sequences of what can happen to a root. Whatever the order, the served model stays whole and stays good.

The invariants look only at `models/`, as a model server does, and judge each model on rows that no run has seen.
"""

import contextlib
import hashlib
import itertools
import re
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test
from sklearn.metrics import roc_auc_score
from support import (
    SMALL_TREES,
    PowerCut,
    customers,
    derive,
    exhaustive,
    files_in,
    long,
    new_run,
    run_steps,
    spec_in,
    write_csv,
)

from prefect_tensorflow.errors import InvalidSpecError, UnreadableRecordError
from prefect_tensorflow.evaluation.baseline import Baseline
from prefect_tensorflow.registry import publishing, versions
from prefect_tensorflow.registry.cleaning import clean
from prefect_tensorflow.registry.recorded_spec import RecordedSpec
from prefect_tensorflow.storage import lease
from prefect_tensorflow.storage.locations import Location

pytestmark = pytest.mark.slow

ROWS = 3000
USELESS = {"ignore": ["age", "plan"]}
WEAK = {"ignore": ["plan"]}
CHANGES = [
    {"data__split": {"seed": 1}},
    {"data__split": {"test": 0.11}},
    {"data__schema_revision": 2},
    {"target": ["churned", "spend"]},
    {"target": "gone", "data__derive": derive(gone="churned and true")},
    {"target": "gone", "data__derive": derive(gone="(churned)AND TRUE")},
    {"target": "left", "data__derive": derive(left="not not churned")},
    {"data__where": "visits < 9"},
    {"data__where": "plan = 'plus'"},
    {"predictions__threshold": 0.4},
    {"predictions__threshold": 0.9999},
    {"evaluate__gates": [{"metric": "recall", "max_regression": 1}]},
]
CLEAR_LOSS = 0.05
"""Of AUC. It is well beyond the tolerance and what chance does on the test rows, and a weak model loses more."""


def table(seed, rows=ROWS, **changes):
    columns = customers(rows, seed, **changes)
    return columns | {
        "spend": (np.array(columns["age"]) + np.random.default_rng([seed, 1]).normal(0, 5, rows)).round(2)
    }


GOOD_FILES = {f"good-{seed}.csv": table(seed) for seed in range(3)}
BAD_FILES = {
    "shuffled.csv": table(7, 600, churned=["no", "yes"] * 300),
    "shifted.csv": table(8, 600, age=np.linspace(300, 600, 600)),
}
UNSEEN_ROWS = table(99)
# A move damages the last file that one of these patterns matches.
RECORDS = ["versions/*.json", "schemas/*.json", "lease/*.json", "steps/evaluate/*/manifest.json"]
DAMAGES = {
    "emptied": lambda file: file.write_text(""),
    "deleted": Path.unlink,
    "newer": lambda file: file.write_text(file.read_text().replace("{", '{"withdrawn": true,', 1)),
}
EXPORT_WRITES = st.integers(1, 11)

_qualities = {}


def digest_of_model(folder):
    contents = (path.encode() + (folder / path).read_bytes() for path in sorted(files_in(folder)))
    return hashlib.sha256(b"".join(contents)).hexdigest()


def quality_of(folder):
    """Loads the model, and gives its AUC and whether it is clearly right more often than the commonest label is."""
    if (digest := digest_of_model(folder)) not in _qualities:
        model = tf.saved_model.load(str(folder))
        signature = model.signatures["serving_default"]
        inputs = signature.structured_input_signature[1]
        outputs = signature(**{n: tf.constant(np.array(UNSEEN_ROWS[n]).tolist(), i.dtype) for n, i in inputs.items()})
        outputs = {name.removeprefix("churned/"): values.numpy() for name, values in outputs.items()}
        truth, answers = np.array(UNSEEN_ROWS["churned"]) == "yes", np.isin(outputs["prediction"], [b"yes", b"true"])
        _qualities[digest] = roc_auc_score(truth, outputs["probabilities"][:, 1]), np.mean(answers == truth) > 0.65
    return _qualities[digest]


@contextlib.contextmanager
def interrupted_export(count, action):
    """Calls `action` before the export's write with this count."""
    writes = []

    def counted(method):
        def call(location, *arguments, **options):
            if re.search("/(steps/export|versions|models)/", location.path):
                writes.append(location)
                if len(writes) == count:
                    patch.undo()
                    action()
            return method(location, *arguments, **options)

        return call

    with pytest.MonkeyPatch.context() as patch:
        for name in ("write", "create", "move_to"):
            patch.setattr(Location, name, counted(getattr(Location, name)))
        yield


class Root(RuleBasedStateMachine):
    """One root and its user, who follows the advice of every stop."""

    def __init__(self, site):
        super().__init__()
        self.site, self.root = site, Path(tempfile.mkdtemp(dir=site), "model")
        self.files, self.change = ["good-0.csv"], {}
        self.digests, self.served, self.was_good, self.best_auc = {}, [], False, 0
        self.reasons, self.stale_override = itertools.count(), {}
        # Sequences share their stored steps, so that each model is trained only once.
        shutil.copytree(site / "steps", self.root / "steps")

    def teardown(self):
        shutil.copytree(self.root / "steps", self.site / "steps", dirs_exist_ok=True)

    def spec(self, **changes):
        common = {"root": str(self.root.parent), "data__train": sorted(self.files), "export__keep": 3}
        chosen = SMALL_TREES | common | self.stale_override | self.change | changes
        # As a feature, the second target would stand in for the age.
        unused = [] if "spend" in chosen.get("target", ()) else ["spend"]
        return spec_in(self.site, **chosen | {"ignore": [*chosen.get("ignore", ()), *unused]})

    def run(self, force=None, **changes):
        while (result := run_steps(self.spec(**changes), force=force)).status == "invalid":
            self.follow_advice(result.reason)
        return result

    def follow_advice(self, message):
        file = Path(message.split()[0])
        if copy := re.search(r"copy (\S+) in its place", message):
            assert not file.exists() or file.read_bytes() != Path(copy[1]).read_bytes(), message
            shutil.copy(copy[1], file)
        else:
            assert "delete the file" in message, message
            file.unlink()

    def command(self, function):
        """Calls what a command other than `run` does, until no record stops it."""
        while True:
            try:
                return function(new_run(self.spec()))
            except UnreadableRecordError as stop:
                self.follow_advice(str(stop))

    def numbers(self):
        return sorted(int(folder.name) for folder in self.root.glob("models/*"))

    def accept_the_users_choice(self):
        """The user may make any model current."""
        self.was_good, self.best_auc = False, 0

    @initialize()
    def first_model(self):
        assert self.run().version == 1
        auc, beats_a_guess = quality_of(self.root / "models" / "1")
        assert auc > 0.9
        assert beats_a_guess

    @rule(name=st.sampled_from(sorted(GOOD_FILES)))
    def good_file(self, name):
        self.files = list({*self.files, name})
        assert self.run().status != "failed"

    @rule(name=st.sampled_from(sorted(BAD_FILES)))
    def bad_file(self, name):
        assert self.run(data__train=sorted([*self.files, name])).status != "failed"

    @rule(change=st.sampled_from([*CHANGES, {"export__keep": 1}, {}]))
    def changed_setting(self, change):
        self.change = change
        assert self.run().status != "failed"

    @rule(
        model=st.sampled_from([USELESS, WEAK]),
        change=st.sampled_from([{}, *CHANGES]),
        force=st.sampled_from([None, "export"]),
    )
    def worse_candidate(self, model, change, force):
        assert self.run(force, **model | change).status != "failed"

    @rule(model=st.sampled_from([USELESS, WEAK, {"train__seed": 1}]), is_forgotten=st.booleans())
    def overridden_gate(self, model, is_forgotten):
        override = {"evaluate__override": f"reason {next(self.reasons)}"}
        if self.run(**model | override).status == "published":
            self.accept_the_users_choice()
            self.stale_override = override if is_forgotten else {}

    @rule(count=EXPORT_WRITES)
    def kill(self, count):
        def die():
            raise PowerCut

        with contextlib.suppress(PowerCut), interrupted_export(count, die):
            self.run("export")

    @rule(count=EXPORT_WRITES)
    def paused_writer(self, count):
        successors = []

        def take_over():
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(lease, "_live_holder", lambda *_: None)  # As after 20 silent seconds far away.
                successors.append(self.run("export"))
            self.models_are_safe()

        with interrupted_export(count, take_over):
            result = self.run("export")
        if successors and successors[0].status == "published":
            assert self.numbers()[-1] == successors[0].version, result.reason

    @rule(pattern=st.sampled_from(RECORDS), damage=st.sampled_from(sorted(DAMAGES)))
    def damaged_record(self, pattern, damage):
        if files := sorted(self.root.glob(pattern), key=lambda file: (len(file.name), file)):
            DAMAGES[damage](files[-1])

    @rule(place=st.sampled_from([-1, 0]))
    def removed_version(self, place):
        if numbers := self.numbers():
            shutil.rmtree(self.root / "models" / str(numbers[place]))
            if numbers[place] == numbers[-1]:
                self.accept_the_users_choice()

    @rule()
    def rollback(self):
        def roll_back(run):
            with run.writing(), contextlib.suppress(InvalidSpecError):  # There may be nothing to go back to.
                publishing.roll_back(run.workspace, None, run.id, run.spec.export.keep)
                self.accept_the_users_choice()

        self.command(roll_back)

    @rule()
    def cleaning(self):
        self.command(lambda run: clean(run, dry_run=False))

    @invariant()
    def models_are_safe(self):
        numbers = self.numbers()
        for number in numbers:
            digest = digest_of_model(self.root / "models" / str(number))
            assert number in self.served or number not in self.digests, f"number {number} names two models"
            assert self.digests.setdefault(number, digest) == digest, f"version {number} has changed"
        auc, is_good = quality_of(self.root / "models" / str(numbers[-1])) if numbers else (0, False)
        assert is_good or not self.was_good, "a model that beats a guess was replaced by one that does not"
        assert auc > self.best_auc - CLEAR_LOSS or not numbers, "a clearly worse model is current"
        self.served, self.was_good, self.best_auc = numbers, is_good, max(auc, self.best_auc)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    (folder / "steps").mkdir()
    for name, columns in (GOOD_FILES | BAD_FILES).items():
        write_csv(folder / name, columns)
    return folder


def worse(model, change):
    return "worse_candidate", {"model": model, "change": change, "force": "evaluate"}


def play(site, *moves):
    root = Root(site)
    for name, arguments in [("first_model", {}), *moves]:
        getattr(root, name)(**arguments)
        root.models_are_safe()
    root.teardown()


@pytest.mark.parametrize(("sequences", "moves"), [long(3, 20), exhaustive(5, 50)])
def test_no_sequence_of_moves_harms_the_served_model(site, sequences, moves):
    limits = settings(
        max_examples=sequences,
        stateful_step_count=moves,
        phases=[Phase.generate],  # Shrinking would train for hours.
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(lambda: Root(site), settings=limits)


@pytest.mark.exhaustive
@pytest.mark.parametrize("change", CHANGES, ids=str)
def test_no_change_of_the_spec_lets_a_worse_model_through(site, change):
    play(site, worse(WEAK, change), ("changed_setting", {"change": change}), worse(WEAK, {}), worse(USELESS, {}))


def test_the_machine_notices_a_gate_that_a_changed_split_escapes(site, monkeypatch):
    move = worse(WEAK, {"data__split": {"test": 0.11}})
    play(site, move)
    match = Baseline._match_targets

    def match_only_with_the_same_split(baseline, candidate, shards, statistics):
        if baseline.version.card.split == shards.dataset.split:
            match(baseline, candidate, shards, statistics)

    monkeypatch.setattr(Baseline, "_match_targets", match_only_with_the_same_split)
    with pytest.raises(AssertionError, match="a clearly worse model is current"):
        play(site, move)


def test_the_machine_notices_an_override_that_never_wears_off(site, monkeypatch):
    moves = [("overridden_gate", {"model": {"train__seed": 1}, "is_forgotten": True}), worse(USELESS, {})]
    play(site, *moves)
    monkeypatch.setattr(RecordedSpec, "override", None)
    with pytest.raises(AssertionError, match="was replaced by one that does not"):
        play(site, *moves)


def test_the_machine_notices_a_damaged_record_that_reads_as_absent(site, monkeypatch):
    moves = [("damaged_record", {"pattern": "versions/*.json", "damage": "emptied"}), worse(WEAK, {})]
    play(site, *moves)
    monkeypatch.setattr(versions, "current", lambda workspace: versions._if_readable(workspace / "versions/1.json", 1))
    with pytest.raises(AssertionError, match="a clearly worse model is current"):
        play(site, *moves)
