"""Many small files, of which a worker takes several at a time."""

import pytest
from support import customers, output_of, spec_in, write_csv

from prefect_tensorflow.errors import InvalidDataError
from prefect_tensorflow.preprocessing import pieces
from prefect_tensorflow.preprocessing.beam import pipeline
from prefect_tensorflow.reading.readers.base import Span
from prefect_tensorflow.storage.sources import Source


def lengths_of_bundles(sizes, workers=2):
    sources = [Source(url=f"/{number}.csv", size=size, stamp=None) for number, size in enumerate(sizes)]
    planned = [pieces.Piece(source=source, role="train", span=Span()) for source in sources]
    bundles = pieces.bundles_of(planned, workers)
    assert [piece for bundle in bundles for piece in bundle] == planned
    return [len(bundle) for bundle in bundles]


def test_small_files_share_a_bundle_as_long_as_it_is_small_and_there_are_enough_for_all_workers():
    assert lengths_of_bundles([100] * 20) == [1] * 20
    assert lengths_of_bundles([100] * 64) == [4] * 16
    assert max(lengths_of_bundles([3 << 20] * 1000)) == 2
    assert lengths_of_bundles([100] * 256, workers=64) == [2] * 128
    assert lengths_of_bundles([0, 0, 5 << 20, None, *[100] * 60])[:4] == [2, 1, 1, 4]


def write_days(folder):
    (folder / "days").mkdir(parents=True)
    for day in range(48):
        write_csv(folder / "days" / f"{day:02}.csv", customers(20, seed=day))
    return spec_in(folder, data__train="days")


def test_bundles_change_no_record_and_a_new_file_is_all_that_is_read_again(tmp_path, monkeypatch):
    bundled = output_of("preprocess", spec := write_days(tmp_path / "bundled"))
    write_csv(tmp_path / "bundled/days/48.csv", customers(20, seed=48))
    assert output_of("preprocess", spec).files_processed == 1
    monkeypatch.setattr(pieces, "_LEAST_BUNDLES", 1000)
    assert output_of("preprocess", write_days(tmp_path / "apart")).identity == bundled.identity


def test_a_write_that_fails_in_the_background_fails_the_step_with_its_own_error(tmp_path, monkeypatch):
    monkeypatch.setattr(pipeline, "usable_cores", lambda: 2)
    spec, flush, calls = write_days(tmp_path), pieces.ShardWriter.flush, []

    def fail_at_first(writer):
        calls.append(writer)
        if writer is calls[0]:
            raise InvalidDataError("The disk is full.")
        flush(writer)

    monkeypatch.setattr(pieces.ShardWriter, "flush", fail_at_first)
    with pytest.raises(InvalidDataError, match="The disk is full"):
        output_of("preprocess", spec)
    assert output_of("preprocess", spec).files_processed == 46
