"""Finding the header, the units and the first sample among the rows at the top of a file or a sheet."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

from dynid._data.cells import fold, is_missing, is_number, unescape_formula
from dynid._data.names import is_time_name, spellings
from dynid._data.rows import Row, Shape, is_summary
from dynid._data.units import bare, is_unit

_RULE = re.compile(r"[-=_+*~:| ]*")
_UNITS_KEY = re.compile(
    r"\W*(?:y|v|vertical|engineering|eng\.?|channel)?[ _]?(?:units?|einheit)(?:[ _]label)?\W*", re.I
)
# Some programs write the header as one more setting: KEY="first name".
_KEYED_NAME = re.compile(r'\w+="([^"]*)"')
_STRAY_ROWS = 5
_KEYED_ROWS = 4
_OPENING_ROWS = 30


@dataclass(frozen=True)
class Layout:
    """Where the table is. The samples begin on line `start`, counting from 0.

    Attributes
    ----------
    names, units
        One for each column. A column without a name is called by its number.
    heading
        The header and the rows between it and the samples. It is empty without a header.
    settings
        The cells around the table as lines of text, with tabs between them.
    skipped
        How many rows above the samples are neither the header nor the units.
    opening
        The first samples.
    """

    shape: Shape
    names: list[str]
    units: list[str]
    heading: list[Row]
    units_line: int | None
    start: int
    settings: list[str]
    skipped: int
    opening: list[Row]


def find_layout(rows: Sequence[Row], comments: Sequence[Row], shape: Shape, wanted: Collection[str]) -> Layout | None:
    """The layout, or None if no sample is among these rows. `wanted` names the columns in use."""
    wanted = {fold(name) for name in wanted}
    rows = _with_groups_joined([row for row in rows if row.width], shape, wanted)
    named = _most_named(rows, shape, wanted)
    first = _first_sample(rows, shape, 0 if named is None else named + 1)
    if first is None and named is not None:
        first = _first_sample(rows, shape, 0)
    if first is None:
        return None
    above = [row for row in rows[:first] if not _is_rule(row)]
    header = _header(above, shape, wanted)
    if header is None and _is_numbering(rows[first:], shape):
        header, above, first = rows[first], [*above, rows[first]], first + 1
    while (
        first and (header is None or rows[first - 1].line > header.line) and _is_sample(rows, first - 1, shape, header)
    ):
        first -= 1
    body = rows[first:]
    above = [row for row in above if row.line < body[0].line]
    comments = [row for row in comments if row.line < body[0].line]
    # The label of a row of totals may stand to the right of the table.
    samples = [row for row in body[1:] if shape.fits(row) and not is_summary(row[row.width - 1])]
    width = max(row.width for row in [body[0], *samples])
    if header is None:
        header = _commented_header(comments, shape, width, wanted)
        below = [row for row in comments if header and row.line > header.line and _like_units(row, shape)]
    else:
        below = [row for row in above if row.line > header.line]
    units = _units_row(below, above, shape)
    names, beside = _names(header, below, width)
    # A single column's first value may be missing, and then its row is empty.
    start = rows[first - 1].end if header and above else body[0].line
    settings = [*beside, *("\t".join(row.cells) for row in [*above, *comments] if row is not header)]
    settings += ["\t".join(row.cells[: shape.lead]) for row in body if row.texts and min(row.texts) < shape.lead]
    return Layout(
        shape,
        names,
        [_unit(units, column) for column in range(len(names))],
        [header, *below] if header else [],
        units.line if units else None,
        start,
        settings,
        sum(row is not header and row is not units for row in above),
        body[:_OPENING_ROWS],
    )


def _is_rule(row: Row) -> bool:
    line = "".join(row.cells)
    return len(line) > 2 * sum(map(bool, row.cells)) and _RULE.fullmatch(line) is not None


def _hits(row: Row, wanted: Collection[str]) -> int:
    cells = (_KEYED_NAME.sub(r"\1", row[column]) for column in row.texts)
    return len({name for cell in cells for name in spellings(cell) if name in wanted and not is_number(name)})


def _with_groups_joined(rows: list[Row], shape: Shape, wanted: Collection[str]) -> list[Row]:
    """The rows, with a header of merged cells made one: groups above, and names below where they are divided."""
    for index, (upper, lower) in enumerate(pairwise(rows)):
        if _names_all(upper, shape):
            break
        grouped = any(upper[at - 1] and not upper[at] and {at - 1, at} <= lower.texts for at in shape.numeric if at)
        if not grouped or upper.end != lower.line or len(upper.texts) < 2 or not shape.wordy(upper):
            continue
        titles = [upper[at] for at in range(max(upper.width, lower.width))]
        groups: Iterable[str] = accumulate(titles, lambda before, title: title or before)
        counts = Counter(lower.cells)
        cells = [
            upper[at] if not lower[at] else f"{group} {lower[at]}".strip() if counts[lower[at]] > 1 else lower[at]
            for at, group in enumerate(groups)
        ]
        joined = Row(lower.line, lower.end, cells)
        # With a time under each group, they are tables side by side.
        if sum(map(is_time_name, lower.cells)) > 1:
            break
        complete = shape.wordy(lower) and not _like_units(lower, shape) and _names_all(joined, shape)
        if complete and _hits(joined, wanted) >= max(_hits(upper, wanted), _hits(lower, wanted)):
            return rows if _names_all(lower, shape) else [*rows[:index], joined, *rows[index + 2 :]]
    return rows


def _most_named(rows: Sequence[Row], shape: Shape, wanted: Collection[str]) -> int | None:
    """The first row with as many of the wanted names as any has. In a sample, such a name is a tag."""

    def may_name(row: Row) -> bool:
        numbered = any(row[column] in wanted for column in row.values)
        return len(row.texts) >= len(row.values) and (numbered or not shape.fits(row))

    hits = [_hits(row, wanted) if may_name(row) else 0 for row in rows] if wanted else []
    return hits.index(max(hits)) if any(hits) else None


def _names_all(row: Row, shape: Shape) -> bool:
    return shape.numeric <= row.texts and len({row[column] for column in shape.numeric}) == len(shape.numeric) > 1


def _first_sample(rows: Sequence[Row], shape: Shape, after: int) -> int | None:
    fitting = [index for index in range(after, len(rows)) if shape.fits(rows[index])]
    if not fitting:
        # A bad cell in every row is for the column to report.
        return next((i for i in range(after, len(rows)) if shape.has_values(rows[i]) and len(rows) < 100), None)
    # A few rows of numbers, such as a date or the ranges, may come before the header.
    headed = any(_names_all(row, shape) for row in rows[: fitting[0]])
    for count, index in enumerate(fitting[1 : _STRAY_ROWS + 1], 1):
        if headed and len(rows[fitting[count - 1]].values) > 1:
            break
        if len(fitting) > 2 * count and any(_names_all(row, shape) for row in rows[fitting[count - 1] : index]):
            return index
    if any(is_time_name(row[at]) for row in rows[: fitting[0]] if _names_all(row, shape) for at in shape.numeric):
        return fitting[0]
    # Settings for each channel, with their keys in a first column that the samples leave empty.
    plain = next((index for index in fitting if not _is_keyed(rows[index], shape)), fitting[0])
    keyed = rows[max(plain - _KEYED_ROWS, 0) : plain]
    return plain if len({row[0] for row in keyed if _is_keyed(row, shape)}) == _KEYED_ROWS else fitting[0]


def _is_keyed(row: Row, shape: Shape) -> bool:
    return 0 in row.texts and 0 not in shape.numeric | shape.textual and not any(row.cells[1 : shape.lead])


def _like_units(row: Row, shape: Shape) -> bool:
    cells = [row[column] for column in shape.numeric if row[column]]
    words = [cell for cell in cells if not is_missing(cell) and cell != "1"]
    return bool(words) and not any(map(is_number, words)) and 2 * sum(map(is_unit, words)) >= len(words)


def _header(above: Sequence[Row], shape: Shape, wanted: Collection[str]) -> Row | None:
    """The row with most of the wanted names, or else the one that looks most like names. Ties go to the last."""

    def merit(index: int) -> tuple[int, ...]:
        row = above[index]
        timed = any(is_time_name(row[column]) for column in row.texts & (shape.numeric | {0}))
        over_units = index + 1 < len(above) and _like_units(above[index + 1], shape)
        filled = {row[column] for column in shape.numeric} - {""}
        # Channels may be named by numbers, if something else shows the row to be a header.
        numbered = over_units or (timed and all(row[column].isdigit() for column in row.values & shape.numeric))
        names = shape.wordy(row) or (numbered and shape.spans(row) and bool(row.texts))
        covers = 2 * len(filled) > len(shape.numeric) or (len(filled) > 1 and shape.spans(row))
        if hits := _hits(row, wanted):
            return hits, names and covers, shape.spans(row), not _like_units(row, shape), timed, over_units, index
        if not (names and covers) or (len(shape.numeric) == 1 and row.width > max(shape.cells, 2)):
            return ()
        return 0, shape.spans(row), timed, not _like_units(row, shape), len(filled), over_units, index

    best = max(range(len(above)), key=merit, default=None)
    if best is None or not merit(best):
        return None
    # Where columns are asked for by number, one of several lines like "Operator,Ann" is no header.
    by_number = wanted and all(name.isdigit() for name in wanted) and not set(wanted) & set(above[best].cells)
    if by_number and above[best].width > shape.cells:
        return None
    if by_number and len(above) > 1 and not any(map(is_time_name, above[best].cells)):
        others = [row for row in above if row is not above[best] and row.width == above[best].width]
        if any(not _like_units(row, shape) for row in others):
            return None
    return above[best]


def _is_numbering(rows: Sequence[Row], shape: Shape) -> bool:
    """Whether the first row is 0,1,2 or 1,2,3 over columns of fractions, as a frame without names is saved."""
    columns = [column for column, cell in enumerate(rows[0].cells) if cell]
    cells = [rows[0][column] for column in columns]
    counts = any(cells == [str(first + step) for step in range(len(cells))] for first in (0, 1))
    samples = [row for row in rows[1:] if shape.fits(row)]
    fractions = not any(row[column].lstrip("+-").isdigit() for row in samples for column in columns)
    return counts and len(cells) > 1 and len(samples) > 4 and fractions and (cells[0] == "0" or len(cells) > 2)


def _is_sample(rows: Sequence[Row], index: int, shape: Shape, header: Row | None) -> bool:
    """Whether a row just above the first clean sample is one too, with a bad or missing cell."""
    row = rows[index]
    if _is_rule(row) and not all(map(is_missing, row.cells)):
        return False
    if _is_rule(row) and header is not None and rows[index - 1] is header:
        return False
    if _is_keyed(row, shape) or _UNITS_KEY.fullmatch(row[0]) or _like_units(row, shape) or is_summary(row[shape.lead]):
        return False
    if not row.texts & shape.numeric:
        return header is not None or (shape.spans(row) and not row.texts - shape.textual)
    # Several rows with different words in front are settings, such as Gain and Offset.
    neighbours = [other for other in rows[max(index - 1, 0) : index + 2] if other is not row and other is not header]
    if shape.lead in row.texts and any(shape.lead in o.texts and o[shape.lead] != row[shape.lead] for o in neighbours):
        return header is not None and not is_time_name(header[shape.lead]) and shape.has_values(row)
    if header is None:
        return shape.failed_sample(row) and (len(shape.numeric) > 1 or not shape.wordy(row))
    return shape.failed_sample(row) or (shape.has_values(row) and not is_time_name(header[shape.lead]))


def _commented_header(comments: Sequence[Row], shape: Shape, width: int, wanted: Collection[str]) -> Row | None:
    """The header that numpy.savetxt and gnuplot put in a comment, unless columns are asked for by number."""
    if wanted and all(name.isdigit() for name in wanted):
        return None
    fitting = [row for row in comments if row.width == width and row.texts]
    return max(fitting, key=lambda row: (_hits(row, wanted), not _like_units(row, shape), row.line), default=None)


def _units_row(below: Sequence[Row], above: Sequence[Row], shape: Shape) -> Row | None:
    labelled = [row for row in above if _UNITS_KEY.fullmatch(row[0]) and max(shape.numeric) < row.width]
    unfamiliar = [row for row in below if shape.wordy(row) and not _is_keyed(row, shape)][:1]
    return next(iter([row for row in below if _like_units(row, shape)] + labelled + unfamiliar), None)


def _unit(row: Row | None, column: int) -> str:
    if row is None or column not in row.texts or _UNITS_KEY.fullmatch(row[column]):
        return ""
    return bare(row[column])


def _names(header: Row | None, below: Sequence[Row], width: int) -> tuple[list[str], list[str]]:
    """The columns' names, and the settings that the header has to the right of them, with their values below."""
    if header is None:
        return [str(count) for count in range(1, width + 1)], []
    extra = range(width, header.width)
    beside = {column: row[column] for row in below for column in extra if column in row.values}
    beside |= {column: "" for column in extra if "=" in header[column]}
    cells = header.cells[: min(beside, default=max(header.width, width))]
    names = [unescape_formula(_KEYED_NAME.sub(r"\1", name)) or str(count) for count, name in enumerate(cells, 1)]
    return names, [f"{header[column]}\t{value}" for column, value in beside.items()]
