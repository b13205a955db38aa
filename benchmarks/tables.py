"""Generated tables of 15 columns."""

import numpy as np
import pyarrow as pa
from pyarrow import csv


def census(rows, random):
    """Shaped like Adult: six columns of whole numbers, one of them nearly unique, and nine of categories."""
    ranges, sizes = (90, 1_500_000, 16, 120, 100, 99), (9, 16, 7, 15, 6, 5, 2, 42)
    numbers = {f"number_{n}": random.integers(0, top, rows) for n, top in enumerate(ranges)}
    words = {
        f"category_{n}": pa.array(f"value-{v}" for v in range(size)).take(random.integers(0, size, rows))
        for n, size in enumerate(sizes)
    }
    return numbers | words


def decimals(rows, random):
    """The worst case: no value repeats, and none fits a 32-bit float."""
    return {f"number_{n}": random.normal(size=rows).round(6) for n in range(14)}


def learnable(rows, random):
    """A census whose label follows from curves, a product and a category, and from noise."""
    columns = census(rows, random)
    first, second, third = (columns[f"number_{n}"] / 50 - 1 for n in (0, 4, 5))
    categories = columns["category_1"].dictionary_encode().indices.to_numpy()
    logits = 2 * np.sin(3 * first) + 3 * second * third + random.normal(size=categories.max() + 1)[categories]
    return columns | {"label": np.where(logits > random.logistic(size=rows), "yes", "no")}


def write(table, rows, folder, files=1):
    """The same rows, however many files they are spread over. A table without labels gets random ones."""
    random = np.random.default_rng(0)
    columns = table(rows, random)
    columns.setdefault("label", pa.array(["no", "yes"]).take(random.integers(0, 2, rows)))
    whole = pa.table(columns)
    folder.mkdir()
    for number in range(files):
        part = whole.slice(number * rows // files, rows // files)
        csv.write_csv(part, folder / f"{number}.csv", csv.WriteOptions(quoting_style="none"))
    return folder
