"""Renders lines of a receipt, of many widths, with Pillow's own font."""

import csv
import random
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

GOODS = ["coffee", "apples", "bread", "butter", "eggs", "milk", "rice", "salt", "tea", "cheese", "olive oil"]

random.seed(0)
(folder := Path(__file__).parent / "data").mkdir(exist_ok=True)
with open(folder / "lines.csv", "w", newline="") as file:
    writer = csv.writer(file)
    writer.writerow(["image", "text"])
    for number in range(800):
        text = f"{random.randint(1, 12)} {random.choice(GOODS)} {random.uniform(0, 99):.2f}"
        font = ImageFont.load_default(random.randint(20, 24))
        image = Image.new("L", (round(font.getlength(text)) + 8, 32), random.randint(200, 255))
        ImageDraw.Draw(image).text((4, random.randint(0, 3)), text, random.randint(0, 80), font)
        image.save(folder / f"{number}.png")
        writer.writerow([f"{number}.png", text])
