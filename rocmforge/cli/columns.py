"""Lays a table out so that it fits the terminal, and breaks no word."""

import textwrap
from collections.abc import Sequence
from itertools import zip_longest

GAP = "  "
Cells = Sequence[Sequence[str]]


def _wrapped(text: str, width: int) -> list[str]:
    return textwrap.wrap(text, max(width, 1), break_long_words=False, break_on_hyphens=False) or [""]


def _as_records(cells: Cells, room: int) -> list[str]:
    """One block for each row, for a terminal that is too narrow for the columns."""
    indent, lines = max(map(len, cells[0])) + len(GAP), []
    for row in cells[1:]:
        for header, cell in (pair for pair in zip(cells[0], row, strict=True) if pair[1]):
            parts = _wrapped(cell, room - indent)
            lines += [f"{'' if number else header:<{indent}}{part}" for number, part in enumerate(parts)]
        lines.append("")
    return lines[:-1]


def lay_out(cells: Cells, room: int | None) -> str:
    """A header and rows as text that is at most `room` wide, unless one word is wider. None is no limit."""
    columns = list(zip(*cells, strict=True))
    widths = [max(map(len, column)) for column in columns]
    if room is None or sum(widths) + len(GAP) * (len(widths) - 1) <= room:
        return "\n".join(GAP.join(map(str.ljust, row, widths)).rstrip() for row in cells)
    least = [max((len(word) for cell in column for word in cell.split()), default=0) for column in columns]
    room_for_text = room - len(GAP) * (len(widths) - 1)
    if sum(least) > room_for_text:
        return "\n".join(_as_records(cells, room))
    widths = [min(width, room_for_text) for width in widths]
    while sum(widths) > room_for_text:
        widths[max((index for index, width in enumerate(widths) if width > least[index]), key=widths.__getitem__)] -= 1
    lines = (line for row in cells for line in zip_longest(*map(_wrapped, row, widths), fillvalue=""))
    return "\n".join(GAP.join(map(str.ljust, line, widths)).rstrip() for line in lines)
