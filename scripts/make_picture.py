"""Draws docs/console.png from the running demo, with two faults armed.

Needs a release build (or FAULTDECK_BIN), tests/requirements.txt and the DejaVu fonts.
"""

from PIL import Image, ImageDraw, ImageFont
from pyte.screens import Char

from console_driver import Console
from harness import REPOSITORY

COLUMNS, ROWS = 124, 40
WIDTH, HEIGHT, MARGIN = 12, 24, 14
COLOURS = 96
EIGHTHS = "▁▂▃▄▅▆▇█"
FONTS = [ImageFont.truetype(f"DejaVuSansMono{style}.ttf", 20) for style in ("", "-Bold")]


def draw_cell(cell: Char) -> Image.Image:
    ink, paper = (cell.bg, cell.fg) if cell.reverse else (cell.fg, cell.bg)
    image = Image.new("RGB", (WIDTH, HEIGHT), f"#{paper}")
    pen = ImageDraw.Draw(image)
    # Terminals draw blocks themselves, so that they meet without seams.
    if cell.data and cell.data in EIGHTHS:
        top = HEIGHT - HEIGHT * (EIGHTHS.index(cell.data) + 1) // 8
        pen.rectangle((0, top, WIDTH, HEIGHT), fill=f"#{ink}")
    else:
        pen.text((0, 0), cell.data, font=FONTS[cell.bold], fill=f"#{ink}")
    return image


def main() -> None:
    with Console(["demo", "--theme", "dark"], COLUMNS, ROWS) as console:
        console.wait_for("validator")
        console.watch(32)
        console.press("1")
        console.wait_for("▲ duplicate_key")
        console.watch(8)
        console.press("12")
        console.wait_for("▲ loop")
        console.watch(12)
        cells = console.screen.buffer

    size = (COLUMNS * WIDTH + 2 * MARGIN, ROWS * HEIGHT + 2 * MARGIN)
    picture = Image.new("RGB", size, f"#{cells[0][0].bg}")
    for row in range(ROWS):
        for column in range(COLUMNS):
            corner = (MARGIN + column * WIDTH, MARGIN + row * HEIGHT)
            picture.paste(draw_cell(cells[row][column]), corner)
    path = REPOSITORY / "docs/console.png"
    picture.quantize(COLOURS, Image.Quantize.MAXCOVERAGE).save(path, optimize=True)
    print(f"{path}: {path.stat().st_size // 1024} KiB")


if __name__ == "__main__":
    main()
