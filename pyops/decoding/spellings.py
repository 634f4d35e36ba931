"""Values as people spell them: which type a column of text has, and its conversion to that."""

import calendar
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from fastpath import schema
from fastpath.arrow_types import Exported, to_arrow_type
from fastpath.errors import InputError, UsageError
from fastpath.feed import parse_addresses
from fastpath.schema import Type

Convert = Callable[[Any], pa.Array]  # Raises one of MISFITS unless every value fits.
MISFITS = (ValueError, TypeError, OverflowError, InputError, pa.ArrowNotImplementedError)

_NULLS = ["", "-", "NA", "N/A", "n/a", "#N/A", "null", "NULL", "None", r"\N"]  # Except in a column of text.
_NULLS += ["#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?"]
_GLANCE = 16  # Values that rule out most types before the rest are tried.
_UTC = pa.timestamp("ns", "UTC")
_GROUPING = {".": "[,' \u00a0\u202f\u2019]", ",": "[.' \u00a0\u202f\u2019]"}
_MONTHS = [name.lower() for names in (calendar.month_abbr, calendar.month_name) for name in names[1:]]
_CLOCK = (
    r"(?:(?:T|,? +)(?P<H>\d\d?):(?P<M>\d\d)(?::(?P<S>\d\d)(?:[.,](?P<f>\d{1,9}))?)?"
    r" *(?P<p>[AP]M)? *(?:Z|UTC|GMT|(?P<z>[+-]\d\d(?::?\d\d)?))?)?$"
)
_TIME_SHAPE = r"(?:[a-z]+[.,]? )*\d+[-/., ].*"
_CODES = r"^(\d{1,3}(\.\d{3}){3}|\+\d{7,})$"  # An IPv4 address or a telephone number.
_YEAR_FIRST = r"(?P<y>\d{4})[-/.](?P<m>\d\d?)[-/.](?P<d>\d\d?)"
_NAMED_MONTHS = (
    r"(?:[a-z]+, )?(?P<d>\d\d?)[- ](?P<m>[a-z]{3,9})\.?[- ](?P<y>\d{4}|\d\d)",
    r"(?:[a-z]+, )?(?P<m>[a-z]{3,9})\.? (?P<d>\d\d?),? (?P<y>\d{4})",
)
_DAY_FIRST = (r"(?P<d>\d\d?)[-/.](?P<m>\d\d?)[-/.](?P<y>\d{4})", r"(?P<d>\d\d?)/(?P<m>\d\d?)/(?P<y>\d\d)")
_MONTH_FIRST = (r"(?P<m>\d\d?)[-/](?P<d>\d\d?)[-/](?P<y>\d{4})", r"(?P<m>\d\d?)/(?P<d>\d\d?)/(?P<y>\d\d)")


class Spelling(NamedTuple):
    type: Type
    convert: Convert  # From text.
    direct: pa.DataType | None = None  # What pyarrow's parsers may make by themselves, with the same values.
    shape: str = ".*"  # What does not match it cannot fit.


class Habits(NamedTuple):
    """What the text alone may not tell. None is for a sample to decide."""

    decimal: str | None = None
    day_first: bool | None = None


TEXT = Spelling(schema.TEXT, lambda texts: texts, pa.string())


def convert_each(convert: Convert, values: Any) -> tuple[pa.Array, list[int]]:
    """The values of a list or an array, with null for those that do not fit, and the places of those."""
    try:
        return convert(values), []
    except MISFITS:
        if len(values) == 1:
            return pa.nulls(1, convert(values[:0]).type), [0]
    half = len(values) // 2
    (first, early), (second, late) = convert_each(convert, values[:half]), convert_each(convert, values[half:])
    return pa.concat_arrays([first, second]), early + [half + place for place in late]


def convert_texts(spelling: Spelling, texts: pa.Array) -> tuple[pa.Array, list[int]]:
    """The same, but a misfit is tracked down only if its shape does not give it away, and then only once."""
    try:
        return spelling.convert(texts), []
    except MISFITS:
        texts = _tidy(texts)
    shaped = pc.match_substring_regex(texts, f"(?is)^(?:{spelling.shape})$")
    coded = pc.if_else(shaped, texts, pa.scalar(None, pa.string())).dictionary_encode()
    values, misfits = convert_each(spelling.convert, coded.dictionary)
    places = pc.indices_nonzero(pc.or_kleene(pc.invert(shaped), pc.is_in(coded.indices, pa.array(misfits, pa.int32()))))
    return values.take(coded.indices), places.to_pylist()


def declared_spelling(kind: Type, habits: Habits) -> Spelling:
    arrow = to_arrow_type(kind)
    match kind.kind:
        case "int" | "uint" | "float":
            decimal = habits.decimal or "."
            plain = decimal == "." or kind.kind != "float"
            whole = rf"0x\w+|[^\w{decimal}]?\d[^a-z{decimal}]*(?:[{decimal}]0*[-)]?)?"
            shape = _number_pattern(decimal, r"\d+") if kind.kind == "float" else whole
            return Spelling(kind, partial(_numbers, arrow, decimal), arrow if plain else None, shape)
        case "bool":
            return Spelling(kind, _truths, arrow)
        case "time":
            dates = {None: (), True: _DAY_FIRST, False: _MONTH_FIRST}[habits.day_first]
            return Spelling(kind, partial(_times, (_YEAR_FIRST, *_NAMED_MONTHS, *dates)), _UTC, _TIME_SHAPE)
        case "duration":
            return Spelling(kind, partial(_durations, habits.decimal or "."))
        case "address":
            return Spelling(kind, _addresses, None, r"[0-9a-f:.]+")
        case "bytes":
            return Spelling(kind, lambda texts: pa.array([t and bytes.fromhex(t) for t in texts.to_pylist()], arrow))
        case "text":
            return TEXT
    raise UsageError(f"text cannot be read as {kind}: declare the column as text")


def infer_spellings(
    samples: Mapping[str, pa.Array], declared: Mapping[str, Type], habits: Habits, separator: str
) -> dict[str, Spelling]:
    """A column's own values settle its habits if they can, and otherwise those of the other columns do."""
    values = {name: _tidy(texts).drop_null() for name, texts in samples.items()}
    options = {name: _options(values[name], declared.get(name), habits) for name in samples}
    shown = {habit for found in options.values() if len(found) == 1 for habit in found}
    spellings = {}
    for name, found in options.items():
        agreed = [spelling for habit, spelling in found.items() if len(found) == 1 or habit in shown]
        if len(agreed) != 1 and "." in found and separator != ";" and not _any(values[name], ","):
            agreed = [found["."]]
        if len(agreed) != 1:
            fix = "decimal='.' or ','" if "." in found else "day_first=True or False"
            example = values[name].filter(pc.match_substring_regex(values[name], "[-/.,]"))[0].as_py()
            raise UsageError(f"column {name!r} has {example!r}, which is ambiguous: give {fix}, or declare it as text")
        spellings[name] = agreed[0]
    return spellings


def infer_iso_time(texts: pa.Array) -> Spelling:
    """Times if that is what they all are, written year first, and otherwise text."""
    values = texts.drop_null()
    spelling = Spelling(schema.TIME, partial(_times, (_YEAR_FIRST,)), None, _TIME_SHAPE)
    return spelling if len(values) and _all(values, r"\d{4}-\d\d-\d\d.*") and _fits(spelling, values) else TEXT


def _options(values: pa.Array, declared: Type | None, habits: Habits) -> dict[str | bool | None, Spelling]:
    """The ways to read them all, by the habit that each takes."""
    if not len(values) or (declared and declared.kind not in ("int", "uint", "float", "time")):
        return {None: declared_spelling(declared, habits) if declared else TEXT}
    if not declared and _all(values, "true|false"):
        return {None: declared_spelling(schema.BOOL, habits)}
    found = {} if declared == schema.TIME else _number_options(values, declared, habits)
    if not found and declared in (None, schema.TIME):
        found = _time_options(values, habits)
    return found or {None: declared_spelling(declared, habits) if declared else TEXT}


def _number_options(values: pa.Array, declared: Type | None, habits: Habits) -> dict[str | bool | None, Spelling]:
    """Leading zeros, and more digits than fit, mark a code that would not survive as a number."""
    found: dict[str | bool | None, Spelling] = {}
    for decimal in (habits.decimal or ".,") if declared or not _any(values, _CODES) else ():
        if _all(values, _number_pattern(decimal, r"\d+" if declared else r"0|[1-9]\d*")):
            whole = not _any(values, rf"[{decimal}a-z]")
            kinds = [declared] if declared else [schema.INT64, schema.UINT64] if whole else [schema.FLOAT]
            spellings = (declared_spelling(kind, Habits(decimal)) for kind in kinds)
            if spelling := next((each for each in spellings if _fits(each, values)), None):
                if not _any(values, "[.,]"):
                    return {None: spelling}
                found[decimal] = spelling
    return found


def _time_options(values: pa.Array, habits: Habits) -> dict[str | bool | None, Spelling]:
    plain = declared_spelling(schema.TIME, habits)
    if _fits(plain, values):
        return {None: plain if _any(values[:1], r":.*[-+z]") else plain._replace(direct=pa.timestamp("ns"))}
    either = {order: declared_spelling(schema.TIME, Habits(day_first=order)) for order in (True, False)}
    return {order: each for order, each in either.items() if habits.day_first is None and _fits(each, values)}


def _fits(spelling: Spelling, values: pa.Array) -> bool:
    try:
        spelling.convert(values[:_GLANCE])
        spelling.convert(values)
    except MISFITS:
        return False
    return True


def _all(values: pa.Array, pattern: str) -> bool:
    matches = (pc.match_substring_regex(some, f"(?i)^(?:{pattern})$") for some in (values[:_GLANCE], values))
    return not any(found.false_count for found in matches)


def _any(values: pa.Array, pattern: str) -> bool:
    return bool(pc.match_substring_regex(values, f"(?i){pattern}").true_count)


def _tidy(texts: pa.Array) -> pa.Array:
    texts = pc.utf8_trim_whitespace(texts)
    absent = pc.is_in(texts, pa.array(_NULLS))
    return pc.if_else(absent, pa.scalar(None, pa.string()), texts) if absent.true_count else texts


def _number_pattern(decimal: str, digits: str) -> str:
    whole = rf"(?:{digits}|[1-9]\d{{0,2}}(?:{_GROUPING[decimal]}\d{{3}})+)"
    size = rf"(?:{whole}(?:[{decimal}]\d*)?|[{decimal}]\d+)"
    return rf"[-+\x{{2212}}]?(?:{size}(?:e[-+]?\d+)?|inf|infinity|nan)|\({size}\)|{size}-"  # As accountants negate.


def has_negative_integer(values: pa.Array) -> bool:
    """pyarrow makes one of hexadecimal digits that set the top bit."""
    return pa.types.is_signed_integer(values.type) and (pc.min(values).as_py() or 0) < 0


def _numbers(arrow: pa.DataType, decimal: str, texts: pa.Array) -> pa.Array:
    texts = _tidy(texts)
    if decimal == "." or not pa.types.is_floating(arrow):
        with suppress(pa.ArrowInvalid):
            numbers = texts.cast(arrow)
            if has_negative_integer(numbers) and _any(texts.filter(pc.less(numbers, 0)), "^0x"):
                raise OverflowError
            return numbers
    if not _all(texts, _number_pattern(decimal, r"\d+")):
        raise ValueError
    texts = pc.replace_substring_regex(texts, r"^\(?([^(]*)[-)]$", r"-\1")
    texts = pc.replace_substring_regex(texts, rf"^\+|{_GROUPING[decimal]}", "")
    texts = pc.replace_substring(pc.replace_substring(texts, decimal, "."), "\u2212", "-")
    return (texts if pa.types.is_floating(arrow) else pc.replace_substring_regex(texts, r"\.0*$", "")).cast(arrow)


def _durations(decimal: str, texts: pa.Array) -> pa.Array:
    return pc.round(pc.multiply(_numbers(pa.float64(), decimal, texts), 1e9)).cast(pa.int64()).cast(pa.duration("ns"))


def _addresses(texts: pa.Array) -> pa.Array:
    return pa.array(Exported(pa.binary(16), parse_addresses(_tidy(texts))))


def _truths(texts: pa.Array) -> pa.Array:
    return _tidy(texts).cast(pa.bool_())


def _times(dates: tuple[str, ...], texts: pa.Array) -> pa.Array:
    """Each is rewritten as ISO 8601 for Arrow's strict parser, since its strptime takes the 31st of February."""
    texts = _tidy(texts)
    for iso in (_UTC, pa.timestamp("ns")):
        try:
            return texts.cast(iso).cast(_UTC)
        except pa.ArrowInvalid:
            pass
    result = pa.nulls(len(texts), _UTC)
    for date in dates:
        parts = pc.extract_regex(texts, f"(?i)^{date}{_CLOCK}")
        if parts.null_count < len(parts):
            result = pc.coalesce(result, _assemble(dict(zip(parts.type.names, parts.flatten(), strict=True))))
        if result.null_count == texts.null_count:
            return result
    raise ValueError


def _assemble(parts: dict[str, pa.Array]) -> pa.Array:
    named = pc.index_in(pc.utf8_lower(parts["m"]), pa.array(_MONTHS))
    month = pc.coalesce(pa.array([str(n % 12 + 1) for n in range(24)]).take(named), parts["m"])
    year = pc.replace_substring_regex(parts["y"], r"^([0-6]\d)$", r"20\1")
    year = pc.replace_substring_regex(year, r"^(\d\d)$", r"19\1")
    hour = pc.utf8_lpad(parts["H"], 2, "0").cast(pa.int8())
    half = pc.utf8_upper(parts["p"])
    hour = pc.if_else(pc.and_(pc.not_equal(half, ""), pc.equal(hour, 12)), 0, hour)
    hour = pc.if_else(pc.equal(half, "PM"), pc.add(hour, 12), hour).cast(pa.string())
    month, day, hour, minute, second = (
        pc.utf8_lpad(p, 2, "0") for p in (month, parts["d"], hour, parts["M"], parts["S"])
    )
    fraction, zone = pc.utf8_rpad(parts["f"], 9, "0"), pc.utf8_rpad(parts["z"], 1, "Z")
    pieces = year, "-", month, "-", day, "T", hour, ":", minute, ":", second, ".", fraction, zone
    return pc.binary_join_element_wise(*pieces, "").cast(_UTC)
