"""Random tables, saved in random combinations of the forms that the reader accepts."""

import csv
import gzip
import io
from dataclasses import dataclass
from datetime import datetime, timedelta

import numpy as np
import openpyxl

NAMES = ["u", "y", "Level", "flow rate", "θ", "Давление", "温度", "CH1", "=cmd", "V", "T", "p_2", "x"]
UNITS = ["V", "m/s", "°C", "%", "bar", "kg"]
STAMPS = ["%Y-%m-%dT%H:%M:%S+02:00", "%Y-%m-%d %H:%M:%S", "%d.%m.%Y %H:%M:%S", "%d/%m/%Y %H:%M:%S"]
STAMPS += ["%m/%d/%Y %I:%M:%S %p", "%d-%b-%Y %H:%M:%S"]
PREAMBLES = [["Step test of rig 2"], ["Operator", "Ann"], ["Samples", "100"], ["2024-01-05"], [], ["Gain:", "2", "3"]]
FOOTERS = [[["End of data"]], [[], ["Exported by", "Ann"]], [[], [], ["Rows:", "12"]], [["*** EOF ***"]]]


@dataclass
class Saved:
    content: bytes
    names: list
    time: np.ndarray
    values: np.ndarray
    units: dict
    options: dict


def saved(seed):
    random = np.random.default_rng(seed)

    def pick(choices):
        return choices[random.integers(len(choices))]

    def chance(probability):
        return random.random() < probability

    count, width = pick([3, 8, 25, 60, 400]), random.integers(1, 5)
    kind = pick([",", ",", ";", ";", "\t", "|", " ", "aligned", "xlsx"])
    spaced, headed = kind in (" ", "aligned"), chance(0.85)
    comma = kind != "xlsx" and chance(0.1 if kind == "," else 0.4)
    grouping = pick(["", "", "", "'", "." if comma else ",", "" if spaced else "\xa0"]) if kind != "xlsx" else ""
    absent = pick(["NaN", "NA", "#N/A", "n/a", "-999", *[""] * (0 if kind == " " else 3)])

    def spelled(value, digits):
        if np.isnan(value):
            return absent
        if kind == "xlsx":
            return float(value)
        text = f"{value:,.{digits}f}"
        return text.translate({ord(","): grouping, ord("."): "," if comma else "."})

    names = [str(name) for name in random.choice(NAMES, width, replace=False)]
    columns, values = [], np.empty((count, width))
    for column in range(width):
        # Where nothing else shows a decimal comma, 1.234 is taken for a fraction outside semicolon files.
        digits = pick([0, 1, 2, 3, 6][grouping == "." and kind != ";" and not column :])
        values[:, column] = np.round(pick([1, 30, 5000]) * random.normal(pick([0, 5]), size=count), digits)
        values[values[:, column] == -999, column] = 0
        values[1:-1][random.random(count - 2) < pick([0, 0, 0.2]), column] = np.nan
        columns.append([spelled(value, digits) for value in values[:, column]])

    ticks = np.cumsum(1 + 5 * (random.random(count) < pick([0, 0.03])))
    ticks -= ticks[0]
    clock = pick(["numbers", "stamps", "split"] if headed else ["stamps", "split"])
    if clock == "numbers":
        time = ticks * pick([1, 0.25, 60])
        times, time_names = [[spelled(value, 2) for value in time]], [pick(["t", "Time", "TIME", "Zeit"])]
    else:
        time, start = ticks * pick([1, 600, 3600]), datetime(2023, 1, 1) + timedelta(seconds=int(random.integers(3e7)))
        moments, pattern = [start + timedelta(seconds=int(second)) for second in time], pick(STAMPS[clock == "split" :])
        times, time_names = [[moment.strftime(pattern) for moment in moments]], [pick(["Timestamp", "when"])]
        if kind == "xlsx" and chance(0.7):
            times = [moments] if clock == "stamps" else [[m.date() for m in moments], [m.time() for m in moments]]
        elif clock == "split" or (spaced and " " in pattern):
            times = [list(part) for part in zip(*(stamp.split(" ", 1) for stamp in times[0]), strict=True)]
        time_names = ["Date", "Time"] if len(times) == 2 else time_names

    style = pick(["none", "none", "row", "brackets", "parentheses"]) if headed else "none"
    units = {name: pick(UNITS) for name in names} if style != "none" else {}
    form = {"brackets": "{} [{}]", "parentheses": "{} ({})"}.get(style, "{}")
    recased = pick([str, str, str.upper, str.lower])
    header = time_names + [form.format(name if name == "T" else recased(name), units.get(name)) for name in names]
    table = [header] * headed + [["s" if clock == "numbers" else "-"] * len(times) + [*units.values()]] * (
        style == "row"
    )
    top = len(table)
    table += [list(row) for row in zip(*times, *columns, strict=True)][:: pick([1, 1, 1, -1])]
    if headed and not spaced and chance(0.3):
        place, remarks = random.integers(len(header) + 1), ["", "", "ok", "valve 2, open; 5", "7", 'a "b"']
        for index, row in enumerate(table):
            row.insert(place, "Remark" if index == 0 else "" if index < top else pick(remarks))
    if headed and not spaced and chance(0.2):
        place = random.integers(len(table[0]))
        table = [[*row[:place], "", *row[place:]] for row in table]
    if chance(0.15):
        table.insert(place := random.integers(top + 1, len(table)), table[place])
    if not spaced and kind != "xlsx" and chance(0.2):
        table = [[*row, ""] for row in table]
    if chance(0.2):
        table.insert(random.integers(top + 1, len(table)), pick([[], [""] * len(table[0])]))
    preamble = [pick(PREAMBLES) for _ in range(pick([0, 0, 1, 4]) if headed else 0)]
    footer = pick(FOOTERS) if chance(0.25) else []

    options = {"missing": -999} if absent == "-999" else {}
    names = names if headed else [str(len(times) + column + 1) for column in range(width)]
    if kind == "xlsx":
        return Saved(workbook({"Data": preamble + table + footer}), names, time, values, units, options)
    if spaced:
        table = [[f'"{c}"' if " " in c and kind == " " and not c.endswith("M") else c for c in row] for row in table]
        size = max(len(cell) for row in table for cell in row) + 2 if kind == "aligned" else 0
        pad = pick([str.rjust, str.ljust])
        lines = [*preamble, *([pad(cell, size) for cell in row] for row in table), *footer]
        text = "".join(" ".join(row) + "\n" for row in lines)
    else:
        stream, padded = io.StringIO(), len(table[0]) * chance(0.3)
        writer = csv.writer(stream, delimiter=kind, lineterminator="\n", quoting=pick([0, 0, 0, csv.QUOTE_ALL]))
        writer.writerows(row + [""] * (padded - len(row)) for row in preamble + table + footer)
        text = stream.getvalue()
    text = text.replace("\n", pick(["\n", "\n", "\r\n", "\r", "\r\r\n"]))
    latin = all(ord(letter) < 256 for letter in text)
    content = text.encode(pick(["utf-8", "utf-8", "utf-8-sig", "utf-16", "cp1252" if latin else "utf-8"]))
    return Saved(gzip.compress(content, mtime=0) if chance(0.1) else content, names, time, values, units, options)


def workbook(sheets):
    book, stream = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for line, row in enumerate(rows, 1):
            for column, value in enumerate(row, 1):
                cell = sheet.cell(line, column, None if value == "" else value)
                if cell.data_type == "f":
                    cell.data_type = "s"
    book.save(stream)
    return stream.getvalue()
