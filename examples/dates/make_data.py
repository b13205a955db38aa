"""Writes dates as people spell them, each beside its ISO form."""

import csv
import random
from datetime import date, timedelta
from pathlib import Path

SPELLINGS = ["{0.day} {0:%B %Y}", "{0:%b} {0.day}, {0:%Y}", "{0:%A}, {0.day} {0:%b %Y}", "{0.day}.{0.month}.{0:%Y}"]

random.seed(0)
(folder := Path(__file__).parent / "data").mkdir(exist_ok=True)
with open(folder / "dates.csv", "w", newline="") as file:
    writer = csv.writer(file)
    writer.writerow(["written", "iso"])
    for _ in range(5000):
        day = date(1950, 1, 1) + timedelta(days=random.randrange(30_000))
        writer.writerow([random.choice(SPELLINGS).format(day), day.isoformat()])
