"""Numbers, in the notations of several countries."""

import contextlib
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prefect_tensorflow.reading.parsers.parsed import AmbiguousValueError, Notation, Parsed, null_missing_markers
from prefect_tensorflow.reading.parsers.strings import as_text, folded
from prefect_tensorflow.schema import arrays
from prefect_tensorflow.schema.arrays import Mask, is_bytes, is_text, mask, matches, nulled
from prefect_tensorflow.schema.columns import Column
from prefect_tensorflow.schema.spellings import TRUTH_OF
from prefect_tensorflow.spec.reading import DecimalMark

_PROBLEM = "is not a number"
_AMBIGUITY = ("may have a decimal mark or a thousands mark", 'Set data.decimal to the decimal mark, "." or ",".')
_GROUP_SEPARATORS = "'’ \u00a0\u202f\u2009"
_SPACE = "[ \u00a0\u202f]?"
_FULL_WIDTH = "^[０-９．，＋－]+$"
# After a currency sign, a comma groups thousands. Before a euro sign, a point does.
_MONEY_WITH_COMMAS = rf"^[-+−(]?\p{{Sc}}{_SPACE} *[-+−(]?[\d,]+[-)]?$"
_EUROS_WITH_POINTS = rf"^[-+−(]?[\d.]+{_SPACE}€\)?$"
_ACCOUNTING_ZERO = rf"^(\p{{Sc}}{_SPACE} *-|-{_SPACE} *\p{{Sc}})$"
"""How Excel's accounting format shows 0: a dash beside the currency sign."""
_PART_OF_ANY_NUMBER = r"[\d０-９-]|(?i:inf)"
PAIR = r"^\([-+]?\d+(\.\d+)?,[-+]?\d+(\.\d+)?\)$"
"""Two numbers in brackets, such as (3,21). Only other values can show that an accountant meant -3.21 by it."""
_SAMPLED_VALUES = 1000


def _grammar(decimal: str, groups: str) -> str:
    """A regular expression for numbers with this decimal mark, and `groups` between thousands or lakhs."""
    whole = rf"(\d+|[1-9]\d{{0,2}}([{groups}{_GROUP_SEPARATORS}]\d{{3}})+|[1-9]\d?([{groups}]\d\d)+[{groups}]\d{{3}})"
    return rf"^[-+]?(({whole}([{decimal}]\d*)?|[{decimal}]\d+)([eE][-+]?\d+)?|(?i:inf|infinity))$"


_GRAMMARS: dict[DecimalMark, str] = {".": _grammar(".", ","), ",": _grammar(",", ".")}


def parse(values: pa.Array, column: Column, notation: Notation) -> Parsed:
    """The values as 64-bit floats. Those that are not finite, or that the column lists as missing, are null."""
    if is_text(values.type) or is_bytes(values.type):
        text = as_text(values)
        texts = _truth_as_digits(text.values) if column.is_flag else text.values
        parsed = _parse_text(texts, column, notation).also_bad(text.bad, _PROBLEM)
    elif arrays.is_numeric(values.type) or pa.types.is_boolean(values.type):
        # A decimal goes by way of its digits, which gives the float that the same digits in a CSV file give.
        exact = values.cast(pa.string()) if pa.types.is_decimal(values.type) else values
        parsed = Parsed.good(exact.cast(pa.float64(), safe=False))
    else:
        return Parsed.all_bad(values, pa.float64(), _PROBLEM)
    numbers = parsed.values.to_numpy(zero_copy_only=False) + 0.0  # The sum makes -0 and 0 one value.
    missing = ~np.isfinite(numbers) | np.isin(numbers, column.missing_numbers)
    return Parsed(pa.array(numbers, mask=missing), parsed.bad, _PROBLEM)


def detect_decimal(columns: Iterable[pa.Array]) -> DecimalMark | None:
    """The decimal mark that most unambiguous values use, or None if there is a tie."""
    points = commas = 0
    for texts in columns:
        written = null_missing_markers(texts[:_SAMPLED_VALUES], []).drop_null()
        texts = _without_symbols(written)
        as_point, as_comma = matches(texts, _GRAMMARS["."]), matches(texts, _GRAMMARS[","])
        if (as_point | as_comma).sum() * 2 > len(texts):
            points += (as_point & ~as_comma).sum()
            commas += (as_comma & ~as_point & ~matches(written, PAIR)).sum()
    if points == commas:
        return None
    return "." if points > commas else ","


def look_like_codes(texts: pa.Array) -> Mask:
    """For each text, whether a float would spoil it: a leading zero, over 15 digits, a phone number, or 12E3."""
    offsets, data = arrays.offsets_and_bytes(texts)
    lengths, data = np.diff(offsets), np.append(data, np.zeros(2, np.uint8))
    first, second = data[offsets[:-1]], data[offsets[:-1] + 1]
    is_code = (lengths > 1) & (first == ord("0")) & (second >= ord("0")) & (second <= ord("9"))
    if (data > ord("9")).any():
        # Programs write an exponent after one digit, and a large one with its sign.
        is_code |= matches(texts, r"^(\d\d+[eE]\d+|\d[eE](0\d+|\d{3,}))$")
    is_long = (lengths > 15) | ((lengths > 9) & (first == ord("+")))
    if is_long.any():
        is_code |= is_long & mask(pc.ascii_is_decimal(pc.ascii_ltrim(texts, "+")))
    return is_code


def _truth_as_digits(texts: pa.Array) -> pa.Array:
    digits = {word: str(int(truth)) for word, truth in TRUTH_OF.items()}
    return pc.coalesce(arrays.looked_up(folded(pc.ascii_trim_whitespace(texts)), digits), texts)


def _parse_text(texts: pa.Array, column: Column, notation: Notation) -> Parsed:
    """Parses with Arrow's fast cast if all texts are plain numbers, and else by the notation's grammar."""
    is_plain = notation.decimal == "." or (notation.decimal is None and not notation.point_may_group)
    if is_plain:
        with contextlib.suppress(pa.ArrowInvalid):
            return Parsed.good(texts.cast(pa.float64()))
    written = null_missing_markers(texts, column.missing)
    if is_plain:
        with contextlib.suppress(pa.ArrowInvalid):
            return Parsed.good(written.cast(pa.float64()))
    if not matches(written, _PART_OF_ANY_NUMBER).any():  # The grammars are slow to compile.
        return Parsed(pa.nulls(len(written), pa.float64()), mask(written.is_valid()), _PROBLEM)
    texts = _without_symbols(written)
    if notation.is_by_value:
        digits = _digits_by_value(texts, written, notation)
    else:
        decimal = _decimal_of(texts, written, notation)
        digits = _digits(texts, decimal)
        if notation.takes_either_mark and digits.null_count > written.null_count:
            others = _digits(nulled(texts, matches(written, PAIR)), "," if decimal == "." else ".")
            digits = pc.coalesce(digits, others)
    numbers = digits.cast(pa.float64())
    numbers = pc.if_else(pc.ends_with(written, "%"), pc.divide(numbers, 100.0), numbers)
    return Parsed(numbers, mask(written.is_valid()) & mask(digits.is_null()), _PROBLEM)


def _digits(texts: pa.Array, decimal: DecimalMark) -> pa.Array:
    """The texts as plain numbers, and null for those that are no numbers with this decimal mark."""
    thousands = "," if decimal == "." else "."
    valid = nulled(texts, ~matches(texts, _GRAMMARS[decimal]))
    return pc.replace_substring(pc.replace_substring_regex(valid, f"[{_GROUP_SEPARATORS}{thousands}]", ""), ",", ".")


def _digits_by_value(texts: pa.Array, written: pa.Array, notation: Notation) -> pa.Array:
    """`_digits` with the decimal mark that each value would have alone. Values of one form are read together."""
    traits = [matches(texts, pattern) for pattern in (*_GRAMMARS.values(), ",", "[.]")]
    traits += [matches(written, pattern) for pattern in (_MONEY_WITH_COMMAS, _EUROS_WITH_POINTS, PAIR)]
    forms = np.packbits(traits, axis=0)[0]
    digits, ambiguous = pa.nulls(len(texts), texts.type), np.zeros(len(texts), bool)
    for form in np.unique(forms):
        alike = forms == form
        try:
            decimal = _decimal_of(texts.filter(alike), written.filter(alike), notation)
        except AmbiguousValueError:
            ambiguous |= alike
        else:
            digits = pc.replace_with_mask(digits, alike, _digits(texts.filter(alike), decimal))
    if ambiguous.any():
        raise AmbiguousValueError(ambiguous, *_AMBIGUITY)
    return digits


def _decimal_of(texts: pa.Array, written: pa.Array, notation: Notation) -> DecimalMark:
    """The decimal mark of one column. Raises `AmbiguousValueError` if it matters and nothing tells it.

    `written` are the same texts with their currency signs.
    """
    if notation.decimal and notation.is_declared:
        return notation.decimal
    as_point, as_comma = matches(texts, _GRAMMARS["."]), matches(texts, _GRAMMARS[","])
    ambiguous = as_point & as_comma & matches(texts, "[.,]")
    points, commas = (as_point & ~as_comma).sum(), (as_comma & ~as_point & ~matches(written, PAIR)).sum()
    # The column's own values come first, unless they are so few that they may be typing errors.
    if points != commas and max(points, commas) * 10 >= ambiguous.sum():
        return "." if points > commas else ","
    # A decimal comma in another column, such as "2,6", may be a list. So unless the file's delimiter is a semicolon,
    # it is too little evidence to turn 48.001 into 48001.
    is_weak_comma = notation.decimal == "," and not notation.point_may_group
    is_overruled = is_weak_comma and (ambiguous & matches(texts, "[.]")).any()
    if notation.decimal and not is_overruled:
        return notation.decimal
    if is_overruled and points and not commas:
        return "."
    if not notation.point_may_group and not is_overruled:
        ambiguous &= matches(texts, ",")
    if ambiguous.any():
        # An amount of money has no three decimals.
        if matches(written, _MONEY_WITH_COMMAS)[ambiguous].any() and matches(texts, ",")[ambiguous].all():
            return "."
        if matches(written, _EUROS_WITH_POINTS)[ambiguous].all():
            return ","
        raise AmbiguousValueError(ambiguous, *_AMBIGUITY)
    return "."


def _without_symbols(texts: pa.Array) -> pa.Array:
    """The texts without currency and percent signs, and with a plain minus for (1), 1- and the Unicode one."""
    if matches(texts, _FULL_WIDTH).any():
        texts = pc.if_else(matches(texts, _FULL_WIDTH), pc.utf8_normalize(texts, "NFKC"), texts)
    texts = pc.replace_substring_regex(texts, _ACCOUNTING_ZERO, "0")
    # Accountants put the sign outside the brackets, and spaces between it and the number.
    texts = pc.replace_substring_regex(pc.replace_substring(texts, "−", "-"), r"^\p{Sc}\s*\(", "(")
    texts = pc.replace_substring_regex(texts, r"^\((.*\d.*)\)$|^(.*\d)-$", r"-\1\2")
    texts = pc.replace_substring_regex(texts, rf"^([-+]?)\p{{Sc}}{_SPACE} *", r"\1")
    return pc.replace_substring_regex(texts, rf"{_SPACE}[\p{{Sc}}%]$", "")
