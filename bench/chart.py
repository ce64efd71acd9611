"""The summary as bars on a logarithmic scale, each with a mark at its target."""

import math
from xml.sax.saxutils import escape

LEFT, WIDTH, STEP, TOP = 400, 420, 24, 44
LEAST, MOST = 0.5, 300
MET, SHORT, INK, FAINT = "#17695f", "#b4531f", "#2a2722", "#7a746a"


def _x(ratio):
    return LEFT + WIDTH * math.log(min(max(ratio, LEAST), MOST) / LEAST) / math.log(MOST / LEAST)


def _text(x, y, words, colour=INK, anchor="start"):
    return f'<text x="{x:.0f}" y="{y}" fill="{colour}" text-anchor="{anchor}">{escape(words)}</text>'


def _line(x, top, bottom, colour, width):
    return f'<path d="M{x:.1f} {top}V{bottom}" stroke="{colour}" stroke-width="{width}"/>'


def draw(rows, label):
    bottom = TOP + STEP * len(rows)
    shapes = [_text(12, 22, "The peer's time over Inlaid's. A black mark is the target; orange falls short of it.")]
    for tick in (1, 3, 10, 30, 100):
        shapes += [
            _line(_x(tick), TOP - 4, bottom, "#ddd8ce", 1),
            _text(_x(tick), bottom + 16, f"{tick}×", FAINT, "middle"),
        ]
    for number, row in enumerate(rows):
        y, (start, end) = TOP + STEP * number, sorted((_x(1), _x(row.ratio)))
        colour = MET if row.ratio >= row.target else SHORT
        shapes += [
            _text(12, y + 15, row.work),
            _text(230, y + 15, row.peer, FAINT),
            f'<rect x="{start:.1f}" y="{y + 4}" width="{max(end - start, 1):.1f}" height="14" fill="{colour}"/>',
            _line(_x(row.target), y + 1, y + 21, "black", 2),
            _text(max(end, _x(row.target)) + 6, y + 15, label(row.ratio), colour),
        ]
    size = f'width="{LEFT + WIDTH + 50}" height="{bottom + 28}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    return "\n".join(
        [opening, "<title>Speed beside the peers</title>", f'<rect {size} fill="#faf9f6"/>', *shapes, "</svg>\n"]
    )
