"""An inspection as a picture: a row for each item, with its resized pixels and the grid that cuts them."""

from collections.abc import Mapping
from typing import Any

from PIL import Image, ImageDraw, ImageFont

SIDE, GAP, CAPTION = 512, 24, 28
PAPER, INK, GRID = (250, 249, 246), (40, 38, 35), (255, 255, 255, 190)


def draw(report: Mapping[str, Any]) -> Image.Image:
    rows = [[_panel(sheet) for sheet in item["sheets"] if sheet["pixels"] is not None] for item in report["items"]]
    heights = [max(panel.height for panel in row) + GAP for row in rows]
    width = max(sum(panel.width + GAP for panel in row) for row in rows)
    page = Image.new("RGB", (GAP + width, GAP + sum(heights)), PAPER)
    for number, row in enumerate(rows):
        left = GAP
        for panel in row:
            page.paste(panel, (left, GAP + sum(heights[:number])))
            left += panel.width + GAP
    return page


def _panel(sheet: Mapping[str, Any]) -> Image.Image:
    picture = Image.fromarray(sheet["pixels"])
    picture.thumbnail((SIDE, SIDE))
    lines = ImageDraw.Draw(picture, "RGBA")
    for column in range(1, sheet["columns"]):
        x = column * picture.width // sheet["columns"]
        lines.line((x, 0, x, picture.height), GRID)
    for row in range(1, sheet["rows"]):
        y = row * picture.height // sheet["rows"]
        lines.line((0, y, picture.width, y), GRID)
    panel = Image.new("RGB", (max(picture.width, SIDE // 2), picture.height + CAPTION), PAPER)
    panel.paste(picture, (0, CAPTION))
    caption = f"{sheet['width']} x {sheet['height']} px, cut {sheet['columns']} x {sheet['rows']}"
    ImageDraw.Draw(panel).text((0, 0), caption, INK, ImageFont.load_default(17))
    return panel
