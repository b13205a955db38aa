"""word2vec, seq2seq and ctc through all five steps."""

from pathlib import Path

import families
import numpy as np
import pytest
import tensorflow as tf
from pyarrow import csv
from support import (
    built_once,
    exhaustive,
    interrupt,
    long,
    new_run,
    output_of,
    run_steps,
    serving,
    spec_file,
    spec_in,
    write_csv,
)

from prefect_tensorflow import RunResult, Spec
from prefect_tensorflow.features.noise import Noise
from prefect_tensorflow.models.sequences.ctc import distorted
from prefect_tensorflow.models.sequences.word2vec import SkipGram, Vectors
from prefect_tensorflow.spec.models import Word2VecModel
from prefect_tensorflow.steps.file_scoring import predict

pytestmark = pytest.mark.slow

STEPS = {"word2vec": 90, "seq2seq": 500, "ctc": 250}


@built_once
def publish(folder, name):
    path = spec_file(folder, **getattr(families, name)(folder), train__max_steps=STEPS[name])
    result = run_steps(Spec.load(path))
    assert result.status == "published", result.reason
    (folder / "result.json").write_text(result.model_dump_json())


@pytest.fixture
def published(tmp_path):
    """Gives a family's spec in a copy of its root, and the result of the one run that trained it."""

    def of(name):
        folder = publish(tmp_path / name, name)
        return Spec.load(folder / "spec.yaml"), RunResult.model_validate_json((folder / "result.json").read_text())

    return of


def test_word2vec_learns_from_few_words_with_more_negatives_than_words(published):
    from gensim.models import KeyedVectors

    spec, result = published("word2vec")
    assert result.metrics["loss"] < 0.6
    assert output_of("train", spec).training.steps == STEPS["word2vec"]
    texts = ["Cat!", "red blue", "zebra", ""]
    nearest = serving(result.model, "nearest")(text=texts)["words"]
    assert set(nearest[0][:3]) == {"dog", "cow", "hen"}
    assert set(nearest[1][:2]) == {"green", "pink"}
    assert set(nearest[2]) == set(nearest[3]) == {""}
    in_gensim = KeyedVectors.load_word2vec_format(f"{result.model}/assets.extra/vectors.txt")
    expected = [in_gensim["cat"], (in_gensim["red"] + in_gensim["blue"]) / 2, np.zeros(8), np.zeros(8)]
    np.testing.assert_allclose(serving(result.model, "vectors")(text=texts)["vector"], expected, atol=1e-5)


@pytest.mark.parametrize("skips", [None, 3])
def test_skip_gram_scores_the_pairs_of_a_line_and_masks_accidental_hits(skips):
    skip_gram = SkipGram(Word2VecModel(skip_window=2, num_skips=skips, subsample=0), [10**9, 1])
    ids = np.zeros((2, 70), np.int32)
    ids[0], ids[1, :3] = 2, 2
    losses, pairs = skip_gram.losses(Vectors(4, 3), tf.constant(ids), Noise(0, 0), skip_gram.negatives)
    assert pairs.numpy().tolist() == ([2 * 69 + 68, 5] if skips is None else [3 * 70 - 2, 6])
    # Every draw is the one common word, which is also each pair's true word.
    np.testing.assert_allclose(losses, pairs * np.log(2), rtol=1e-5)


@pytest.mark.long
def test_seq2seq_decodes_a_sentence_alike_in_any_company(published):
    _, result = published("seq2seq")
    assert result.metrics["exact_match"] > 0.7
    for signature in ("serving_default", "greedy"):
        decode = serving(result.model, signature)
        assert decode(word=["fad"])["prediction"] == ["F A D!"]
        many = decode(word=["abcdef" * 9, "fad", "", "語", *["be"] * 300])["prediction"]
        assert len(many) == 304
        assert many[1] == "F A D!"
        assert many[2] == ""
        assert set(many[4:]) == {"B E!"}
        assert decode(word=[])["prediction"] == []


def test_ctc_reads_the_first_and_last_symbol_and_doubled_letters_at_any_width(published):
    _, result = published("ctc")
    labels = ["a", "c", "aab", "cca", "abccbaabcabbc"]
    images = [tf.io.encode_png(families.line_image(label)[..., None]).numpy() for label in labels]
    read = serving(result.model)
    together = read(image_bytes=[*images, b""])
    assert together["prediction"] == [*labels, ""]
    assert read(image_bytes=images[:1])["log_probability"] == pytest.approx(together["log_probability"][:1], abs=1e-4)
    assert result.metrics == {"cer": 0, "wer": 0, "exact_match": 1}


def test_a_validation_line_without_any_known_letter_does_not_stop_ctc(tmp_path):
    for split, labels in {"train": ["ab", "ba", "abc"] * 4, "validation": ["ca", "xy"]}.items():
        for row, label in enumerate(labels):
            pixels = families.line_image(label.replace("xy", "bb") + "c" * row)
            (tmp_path / f"{split}{row}.png").write_bytes(tf.io.encode_png(pixels[..., None]).numpy())
        images = [f"{split}{row}.png" for row in range(len(labels))]
        write_csv(tmp_path / f"{split}.csv", {"image": images, "label": labels})
    files = {"train": "train.csv", "validation": "validation.csv", "split": {"test": 0}}
    model = {"type": "ctc", "height": 8, "dimension": 8, "layers": 1}
    spec = spec_in(tmp_path, target="label", data=files, model=model, train={"max_steps": 2})
    assert output_of("train", spec).training.validation_loss > 0


def test_a_distorted_line_does_not_depend_on_its_padding():
    line, widths = np.random.default_rng(0).normal(size=(2, 30, 16, 1)).astype(np.float32), tf.constant([30, 30])
    alone = distorted(tf.constant(line), widths, Noise(0, 0))
    padded = distorted(tf.pad(line, [[0, 0], [0, 9], [0, 0], [0, 0]]), widths, Noise(0, 0))
    np.testing.assert_allclose(padded, np.pad(alone, [(0, 0), (0, 9), (0, 0), (0, 0)]), atol=1e-5)
    assert np.abs(alone - line).mean() > 0.1


@pytest.mark.parametrize("name", STEPS)
def test_the_report_has_samples_and_the_graph_no_gpu_operation(published, name):
    _, result = published(name)
    assert "Sample outputs" in Path(result.report).read_text()
    graph = Path(result.model, "saved_model.pb").read_bytes()
    assert b"MatMul" in graph
    assert b"Cudnn" not in graph
    assert b"PyFunc" not in graph
    assert b"device:GPU" not in graph


def test_predict_gives_a_row_for_each_line(published, tmp_path):
    write_csv(tmp_path / "words.csv", {"word": ["fad", "", "be"], "note": "xyz"})
    predict(new_run(published("seq2seq")[0]), [str(tmp_path / "words.csv")], str(tmp_path / "spelled.csv"))
    assert csv.read_csv(tmp_path / "spelled.csv")["prediction"].to_pylist() == ["F A D!", "", "B E!"]
    (tmp_path / "words.txt").write_text("cat\n\nred\n")
    predict(new_run(published("word2vec")[0]), [str(tmp_path / "words.txt")], str(tmp_path / "vectors.csv"))
    cat, blank, red = csv.read_csv(tmp_path / "vectors.csv").to_pylist()
    assert cat["prediction"] in families.TOPICS[0]
    assert "is empty" in blank["error"]
    assert red["vector_7"]


def test_a_worse_successor_is_rejected(published):
    spec, _ = published("seq2seq")
    result = run_steps(Spec.parse(spec.model_dump() | {"train": {"max_steps": 2, "xla": False}}))
    assert result.status == "rejected"
    assert result.reason.split()[0] == "token_error_rate"


@pytest.mark.parametrize("family", [families.word2vec, exhaustive(families.seq2seq), long(families.ctc)])
def test_a_resumed_training_without_the_cache_ends_as_an_unbroken_one(tmp_path, family):
    train = {"max_steps": 90, "batch_size": 4, "checkpoint_every_steps": 37, "xla": False}
    settings = family(tmp_path) | {"train": train}
    unbroken = output_of("train", spec_in(tmp_path, **settings))
    broken = spec_in(tmp_path, **settings | {"name": "broken", "train": train | {"input": {"cache_mb": 0}}})
    interrupt(broken, 37)
    resumed = output_of("train", broken)
    assert resumed.identity == unbroken.identity


def test_a_sequence_feature_tells_a_classifier_the_order_of_tokens(tmp_path):
    words = families.random_words(1500, "acgt", 12)
    write_csv(tmp_path / "data.csv", {"dna": words, "churned": ["ga" in word for word in words]})
    result = run_steps(spec_in(tmp_path, features=[{"column": "dna", "type": "sequence"}], train__max_steps=300))
    assert result.metrics["accuracy"] > 0.97
