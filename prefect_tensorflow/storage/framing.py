"""The TFRecord container: each record between its length and a checksum."""

import google_crc32c
import numpy as np
import numpy.typing as npt

HEADER_BYTES = 12


def checksum(data: bytes) -> bytes:
    """The masked CRC-32C that the format uses, as four bytes."""
    crc = google_crc32c.value(data)
    return (((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF).to_bytes(4, "little")


def checksums(records: list[bytes]) -> npt.NDArray[np.uint32]:
    """The `checksum` of each record, as an array."""
    crcs = np.fromiter(map(google_crc32c.value, records), "<u4", len(records))
    return (crcs >> 15 | crcs << 17) + np.uint32(0xA282EAD8)


def header(length: int) -> bytes:
    """The bytes before a record: its length, and the checksum of that."""
    data = length.to_bytes(8, "little")
    return data + checksum(data)


def unframed(data: bytes) -> list[bytes]:
    """The records of a whole file that is known to be intact, so that their checksums need no look."""
    records, start = [], 0
    while start < len(data):
        end = start + HEADER_BYTES + int.from_bytes(data[start : start + 8], "little")
        records.append(data[start + HEADER_BYTES : end])
        start = end + 4
    return records
