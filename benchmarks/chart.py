"""Draws the headline rows as an SVG bar chart."""

from html import escape

from benchmarks.processes import PER_CORE
from benchmarks.row import Result, median
from benchmarks.text import figure

HEADLINES = (
    "ordinary-fastapi", "ordinary-rows", "ordinary-crawler", "ordinary-load-test", "ordinary-orm",
    "http-blocking",
)  # fmt: skip
COLOURS = {"asyncio": "#c3c9d1", "uvloop": "#9aa4b1", PER_CORE: "#6b7685", "gmploop": "#0a84c1"}
COLUMNS = 2
MARGIN, PANEL_WIDTH, PANEL_HEIGHT = 20, 410, 126
LABEL_WIDTH, BAR_WIDTH, LINE = 112, 220, 21


def label(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(words)}</text>'


def panel(result: Result, x: int, y: int) -> list[str]:
    rates = {name: rate for name in COLOURS if (rate := median(result, name, "rate"))}
    shapes = [label(x, y, result["title"], 'font-weight="bold"')]
    for line, (name, rate) in enumerate(rates.items(), start=1):
        left, baseline = x + LABEL_WIDTH, y + line * LINE
        width = BAR_WIDTH * rate / max(rates.values())
        shapes += [
            label(left - 8, baseline, name, 'text-anchor="end"'),
            f'<rect x="{left}" y="{baseline - 12}" width="{width:.1f}" height="15"'
            f' fill="{COLOURS[name]}"/>',
            label(left + width + 6, baseline, figure(rate)),
        ]
    return shapes


def draw(interpreter: str, rows: dict[str, Result]) -> str:
    shown = [rows[name] for name in HEADLINES if name in rows]
    shapes, bottom = [], MARGIN
    for index, result in enumerate(shown):
        line, column = divmod(index, COLUMNS)
        top = MARGIN + line * PANEL_HEIGHT
        shapes += panel(result, MARGIN + column * PANEL_WIDTH, top + 12)
        bottom = top + PANEL_HEIGHT
    conditions = next(iter(shown or rows.values()))["conditions"]
    caption = f"Requests or tasks a second. Python {interpreter}; {conditions['machine']}"
    shapes.append(label(MARGIN, bottom + 4, f"{caption}; {conditions['date']}", 'fill="#59636e"'))
    width, height = 2 * MARGIN + COLUMNS * PANEL_WIDTH, bottom + MARGIN
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}"'
            f' viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="13">',
            f'<rect width="{width}" height="{height}" rx="6" fill="white"/>',
            *shapes,
            "</svg>\n",
        ]
    )
