"""Recognizes numbers and dates in regional formats, and rewrites them in the form that property inference reads."""

import re
from collections.abc import Callable
from functools import partial
from itertools import product

import pyarrow as pa
import pyarrow.compute as pc

from gofa.graphs.strings import STRING
from gofa.ingestion.readers.options import ReadOptions
from gofa.ingestion.readers.tables import NULL_MARKERS, is_number

Converter = Callable[[pa.ChunkedArray], pa.ChunkedArray]
_MISSING = {"", "na", "n/a", "nan", "none", *map(str.lower, NULL_MARKERS)}
_CURRENCY, _GROUPING = "[$€£¥₹]", "\xa0\u202f'"
_DATE_FORMATS = (
    "%Y/%m/%d",
    "%d/%m/%Y",
    "%m/%d/%Y",
    "%d.%m.%Y",
    "%d-%m-%Y",
    "%m-%d-%Y",
    "%d %b %Y",
    "%d-%b-%Y",
    "%b %d, %Y",
)


def find_converters(sample: list[str], options: ReadOptions) -> dict[str, Converter]:
    """A converter for each format that fits all of `sample`, by its description. Several mean that it is ambiguous."""
    values = [value for value in set(sample) if value.lower() not in _MISSING]
    if not values or (not options.decimal_comma and all(map(is_number, values))):
        return {}
    converters: dict[str, Converter] = {}
    if len({*re.findall(_CURRENCY, "".join(values))}) <= 1:
        for name, decimal, thousands in (("point", ".", ","), ("comma", ",", ".")):
            number = rf"([1-9]\d{{0,2}}([{thousands}{_GROUPING}]\d{{3}})+|0|[1-9]\d*)([{decimal}]\d+)?"
            pattern = rf"^-?({_CURRENCY} ?)?{number}([ {_GROUPING}]?{_CURRENCY})?$"
            if options.decimal_comma in (None, name == "comma") and all(re.match(pattern, value) for value in values):
                converters[f"numbers with a decimal {name}"] = partial(_convert_numbers, pattern, decimal)
    if len(converters) == 2 and not re.search("[.,]", "".join(values)):
        converters.popitem()  # both give the same integers
    if all(re.search(r"\b\d{4}\b", value) and len(value) < 40 for value in values):
        excluded = {None: (), True: ("%m",), False: ("%d/", "%d-%m")}[options.day_first]
        for date, time in product(_DATE_FORMATS, ("", " %H:%M", " %H:%M:%S")):
            if not date.startswith(excluded) and not _parse_dates(date + time, pa.array(values, STRING)).null_count:
                converters[f"dates as {date}{time}"] = partial(_convert_dates, date + time)
    return converters


def _convert_numbers(pattern: str, decimal: str, values: pa.ChunkedArray) -> pa.ChunkedArray:
    numbers = pc.replace_substring(pc.replace_substring_regex(values, rf"[^-\d{decimal}]", ""), decimal, ".")
    return pc.if_else(pc.match_substring_regex(values, pattern), numbers, values)


def _parse_dates(date_format: str, values: pa.Array | pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.strptime(values, date_format, "s", error_is_null=True)


def _convert_dates(date_format: str, values: pa.ChunkedArray) -> pa.ChunkedArray:
    dates = _parse_dates(date_format, values)
    return pc.coalesce((dates if "%H" in date_format else dates.cast(pa.date32())).cast(STRING), values)
