"""Makes up four years of weekly sales, with next quarter's prices."""

import csv
import itertools
from datetime import date, timedelta
from pathlib import Path

import numpy as np

WEEKS, PLANNED_WEEKS = 208, 13
ITEMS = {"coffee": (60, 0.1), "ice cream": (25, -0.7), "tea": (12, 0.4), "teapot": (0.6, 0.5)}
"""Each item's usual sales, and how much more it sells in winter."""

chance = np.random.default_rng(0)
path = Path(__file__).parent / "data" / "sales.csv"
path.parent.mkdir(exist_ok=True)
with path.open("w", newline="") as file:
    writer = csv.writer(file)
    writer.writerow(["store", "item", "week", "discount", "units"])
    for store, (item, (usual, winter)) in itertools.product(range(1, 13), ITEMS.items()):
        size, growth, opening = chance.lognormal(0, 0.4), chance.normal(0.001, 0.002), 120 * (store == 12)
        for week in range(opening, WEEKS + PLANNED_WEEKS):
            discount = chance.choice([0, 0.1, 0.3], p=[0.8, 0.1, 0.1])
            lift = growth * week + winter * np.cos(2 * np.pi * week / 52) + 2 * discount
            units = chance.poisson(usual * size * np.exp(lift)) if week < WEEKS else ""
            writer.writerow([store, item, date(2021, 1, 4) + timedelta(weeks=week), discount, units])
