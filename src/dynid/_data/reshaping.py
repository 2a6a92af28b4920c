"""Tables in which each signal has times of its own, brought onto one clock with NaN where it was not measured."""

import re
from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dynid._data import roles
from dynid._data.cells import fold, is_missing
from dynid._data.clock import Clock, typical_step
from dynid._data.column import Column
from dynid._data.conventions import Conventions
from dynid._data.limits import check_table
from dynid._data.names import TIME_WORD, is_time_name, spellings
from dynid._data.ordering import chronological
from dynid._data.pieces import with_whole_stamps
from dynid._data.rows import is_text
from dynid._data.stamps import stamp_parts
from dynid._data.table import Table
from dynid._data.units import seconds_in
from dynid._errors import InputError
from dynid._types import Integers

_OWN_TIME = re.compile(rf"(?:.*[\W_])?(?i:{TIME_WORD})(?i:[ _]?stamp)?(?:[\W\d_].*)?|t(?:_\w+|\.?\d+)(?:\W.*)?")
_VALUE = re.compile(r"_?(?:value|val|wert|valeur|valor|reading|result)")
_TAG = re.compile(r"(?:tag|signal|variable|channel|sensor|point|item|parameter|metric)(?:[ _]?(?:name|id|path))?|name")
_RUN = re.compile(r"(?:run|experiment|batch|trial|test|subject)(?:[ _]?(?:name|id))?")
_UNIT = re.compile(r"units?|uom|einheit")
# Times that differ by less than this part of the shortest step are one moment.
_JITTER = 0.1


class _Series(NamedTuple):
    """Signals, and their rows in a column of everyone's times."""

    rows: Integers
    signals: list[Column]


def on_one_clock(table: Table, wanted: Collection[str], time: str | None, conventions: Conventions) -> Table:
    """The table itself, unless it has a time column before each signal, or one row for each value of each signal."""
    table = with_whole_stamps(table, wanted)
    if time is None or table.names.count(time) != 1:
        leads = _own_times(table)
        groups = [range(lead, min(lead + leads[1], len(table.names))) for lead in leads]
        if groups and (joined := _from_pairs(table, groups, conventions)):
            # The times of signals that are not in use would only add empty rows.
            folded = set(map(fold, wanted))
            used = [group for group in groups if any(folded & spellings(table.names[at]) for at in group)]
            return (0 < len(used) < len(groups) and _from_pairs(table, used, conventions)) or joined
    lacking = [name for name in wanted if not any(fold(name) in spellings(own) for own in table.names)]
    return (lacking and _from_tags(table, lacking, time, conventions)) or table


def _own_times(table: Table) -> list[int]:
    """The time columns of a table that repeats one pattern of them and their signals."""

    def is_clock(index: int) -> bool:
        name, first = table.names[index].strip(), table.column(index).first()
        named = is_time_name(name, table.unit(index)) or _OWN_TIME.fullmatch(name[:200])
        return all(stamp_parts(first)) or bool(named and first and not is_text(first))

    if len(table.names) < 4 or not is_clock(0):
        return []
    leads = [index for index in range(len(table.names)) if is_clock(index)]
    sizes = np.diff(leads)
    repeats = len(set(sizes)) == 1 and sizes[0] > 1 and 1 < len(table.names) - leads[-1] <= sizes[0]
    return leads if repeats and len({seconds_in(table.unit(index)) for index in leads}) == 1 else []


def _from_pairs(table: Table, groups: list[range], conventions: Conventions) -> Table | None:
    """Each of the `groups` of columns is a time and its signals."""
    clocks, series, start = [], [], 0
    for lead, *own in groups:
        column = table.column(lead)
        timed = np.flatnonzero([not is_missing(cell) for cell in column.text()])
        clocks.append(column.take(timed))
        series.append(_Series(start + np.arange(len(timed)), [table.column(index).take(timed) for index in own]))
        start += len(timed)
    owner = np.repeat(np.arange(len(groups)), [len(one.rows) for one in series])
    names = dict.fromkeys(table.names[group[0]] for group in groups)
    alike = len({clock.values.dtype.kind for clock in clocks}) == 1
    stacked = replace(
        clocks[0],
        name=" & ".join(list(names)[:2]),
        values=np.concatenate([clock.values if alike else clock.values.astype(object) for clock in clocks]),
        place=lambda row: clocks[owner[row]].place(row - series[owner[row]].rows[0]),
    )
    if len({stamp_parts(clock.first()) for clock in clocks}) > 1:
        return None
    clock = Clock.of(stacked, conventions.time_format)
    spans = np.array([(clock.times[one.rows].min(), clock.times[one.rows].max()) for one in series])
    steady = all(abs(np.sign(np.diff(clock.times[one.rows])).sum()) >= 0.8 * (len(one.rows) - 1) for one in series)
    # Clocks that hardly overlap are in other units, or are no clocks.
    if not steady or spans[:, 1].min() - spans[:, 0].max() < 0.25 * np.ptp(spans):
        return None
    return _joined(table, clock, series, conventions, "Each signal has its own time column")


def _from_tags(table: Table, lacking: list[str], time: str | None, conventions: Conventions) -> Table | None:
    """A historian's list of time, tag and value, if the names that are no columns are tags."""
    for index in range(len(table.names)):
        if is_text(table.column(index).first()):
            groups = table.labels(index).groups()
            tags = {tag: rows for tag, rows in groups.items() if spellings(tag) & set(map(fold, lacking))}
            if tags:
                break
    else:
        return None
    return _by_tag(table, index, tags, time, conventions)


def with_all_tags(table: Table, time: str | None, conventions: Conventions) -> Table:
    """A historian's list with a column for each tag. Any other table, such as one of labelled runs, as it is."""
    names = [fold(name) for name in table.names]
    if table.time is not None:
        return table
    texts = [at for at in range(len(names)) if is_text(table.column(at).first()) and not _RUN.fullmatch(names[at])]
    valued = any(map(_VALUE.fullmatch, names)) or (not table.has_header and len(names) < 5)
    named = [at for at in texts if _TAG.fullmatch(names[at])]
    for index in named or (texts if valued else []):
        tags = {tag: rows for tag, rows in table.labels(index).groups().items() if tag}
        if 1 < len(tags) <= table.rows / 2 and (named or _tells_apart(table, index, time)):
            joined = _by_tag(table, index, tags, time, conventions)
            return replace(joined, notes=(*joined.notes, "Give these tags as -y and -u (outputs=, inputs=)."))
    return table


def _tells_apart(table: Table, index: int, time: str | None) -> bool:
    """Whether times recur, but hardly ever under one label. A column of states or of qualities does not do that."""
    clock = roles.locate(table, [time]).get(time) if time else roles.plain_time(table, [index])
    if clock is None:
        return False
    times = roles.time_column(table, clock).text()
    return 1.2 * len(set(times)) < len(set(zip(times, table.labels(index).text(), strict=True))) > 0.9 * table.rows


def _by_tag(table: Table, index: int, tags: dict[str, Integers], time: str | None, conventions: Conventions) -> Table:
    """A column for each of the `tags`, which are labels in the column at `index`."""
    named = roles.locate(table, [time] if time else [])
    if (clock := named.get(time or "")) is None and (clock := roles.plain_time(table, [index])) is None:
        raise InputError(f"'{next(iter(tags))}' is a tag in {table.source}, which has no time. {roles.ASK_FOR_TIME}")
    others = [at for at in range(len(table.names)) if at not in (index, clock, roles.date_beside(table, clock))]
    titled = [at for at in others if _VALUE.fullmatch(fold(table.names[at]))]
    numeric = [at for at in others if (first := table.column(at).first()) and not is_text(first)]
    values = [at for at in titled if at in numeric] or titled or numeric
    if len(values) != 1:
        raise InputError(
            f"'{next(iter(tags))}' is no column of {table.source}, but a label in '{table.names[index]}'. If that "
            "column names signals, name the column of their values 'value'; if it names runs, use --experiment."
        )
    units = [table.column(at) for at in others if _UNIT.fullmatch(fold(table.names[at]))]
    series, start = [], 0
    for tag, rows in tags.items():
        unit = units[0].take(rows).first() if units else ""
        signal = replace(table.column(values[0]).take(rows), name=tag, unit=unit)
        series.append(_Series(start + np.arange(len(rows)), [signal]))
        start += len(rows)
    stacked = roles.time_column(table, clock).take(np.concatenate(list(tags.values())))
    cause = f"Column '{table.names[index]}' names the signal on each row"
    return _joined(table, Clock.of(stacked, conventions.time_format), series, conventions, cause)


def _joined(table: Table, clock: Clock, series: list[_Series], conventions: Conventions, cause: str) -> Table:
    times, rank, runs = clock.times.copy(), np.zeros(len(clock.times), int), []
    for one in series:
        rows, passed, _ = chronological(clock, one.rows, conventions.timezone)
        times[rows], rank[rows] = passed, np.arange(len(rows))
        if (back := np.diff(times[rows]) < 0).any():
            place = clock.column.place(rows[back.argmax() + 1])
            raise InputError(f"Time runs backwards in column '{clock.column.name}' on {place}. Sort the rows by time.")
        runs.append(rows)
    shortest = min((step for rows in runs if (step := typical_step([times[rows]]))), default=0.0)
    order = np.argsort(times, kind="stable")
    moments = np.empty(len(times), int)
    moments[order] = np.cumsum(np.r_[0, np.diff(times[order]) > _JITTER * shortest])
    # A signal's second value at one moment gets a row of its own, so that it is not lost.
    repeat = np.empty(len(times), int)
    for rows in runs:
        repeat[rows] = rank[rows] - np.searchsorted(moments[rows], moments[rows])
    # The signal with the most samples gives each moment its time.
    first = np.concatenate(sorted(runs, key=len, reverse=True))
    keys, at = np.unique((moments * (repeat.max() + 1) + repeat)[first], return_index=True)
    targets = np.searchsorted(keys, moments * (repeat.max() + 1) + repeat)
    check_table(len(keys), sum(len(one.signals) for one in series), table.source)
    columns = [_spread(signal, targets[one.rows], len(keys)) for one in series for signal in one.signals]
    time = clock.column.take(first[at])
    note = f"{cause}, so the signals were joined on their times, and count as not measured between them."
    return Table.of(table.source, [time, *columns], has_header=table.has_header, notes=(*table.notes, note), time=0)


def _spread(signal: Column, targets: Integers, rows: int) -> Column:
    values = np.full(rows, np.nan, float if signal.values.dtype.kind in "biuf" else object)
    values[targets] = signal.values
    origins = np.zeros(rows, int)
    origins[targets] = np.arange(len(targets))
    return replace(signal, values=values, place=lambda row: signal.place(int(origins[row])))
