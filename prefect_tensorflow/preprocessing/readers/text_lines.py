"""Plain text: each line that is not blank is a row of one column."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from prefect_tensorflow.preprocessing.readers.base import Batch, Span
from prefect_tensorflow.preprocessing.readers.text import TextReader, is_utf8


class LinesReader(TextReader):
    format = "lines"
    suffixes = ()

    def batches(self, span: Span) -> Iterator[Batch]:
        name = (self.request.reading.columns or ["text"])[0]
        for block in self.blocks(span):
            lines = {n: line for n, line in enumerate(block.data.splitlines(), block.first_line) if line.strip()}
            bad = [] if is_utf8(block.data) else [n for n, line in lines.items() if not is_utf8(line)]
            for number in bad:
                del lines[number]
            table = pa.table({name: pa.array(lines.values(), pa.string())})
            yield Batch(table, np.fromiter(lines, np.int64), [self.undecodable(number) for number in bad])
