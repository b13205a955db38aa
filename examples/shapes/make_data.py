"""Draws circles, squares and triangles into a folder for each."""

import random
from pathlib import Path

from PIL import Image, ImageDraw

chance = random.Random(0)
for label, sides in {"circle": 60, "square": 4, "triangle": 3}.items():
    folder = Path(__file__).parent / "data" / label
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(300):
        image = Image.new("RGB", (32, 32), tuple(chance.choices(range(60), k=3)))
        circle = (chance.randint(13, 19), chance.randint(13, 19), chance.randint(9, 12))
        colour = tuple(chance.choices(range(150, 256), k=3))
        ImageDraw.Draw(image).regular_polygon(circle, sides, chance.randint(-15, 15), colour)
        image.save(folder / f"{number}.png")
