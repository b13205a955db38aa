"""Makes up product reviews, whose verdict follows from their words, their tags and the price."""

import csv
import random
from pathlib import Path

MOODS = {"superb": 2, "sturdy": 1, "très bien": 1, "ordinary": 0, "flimsy": -1, "noisy": -1, "broken 😞": -2}
TAGS = {"gift": 1, "late": -1, "sale": 0, "repeat": 1, "returned": -2}
PARTS = ["lid", "handle", "cable", "box", "switch", "manual"]

chance = random.Random(0)
path = Path(__file__).parent / "data" / "reviews.csv"
path.parent.mkdir(exist_ok=True)
with path.open("w", newline="", encoding="utf-8") as file:
    writer = csv.writer(file)
    writer.writerow(["review", "tags", "price", "recommends"])
    for _ in range(3000):
        moods, tags = chance.sample(list(MOODS), 2), chance.sample(list(TAGS), chance.randint(0, 3))
        price = round(chance.uniform(5, 95), 2)
        score = sum(map(MOODS.get, moods)) + sum(map(TAGS.get, tags)) + (50 - price) / 30 + chance.gauss(0, 0.5)
        review = " and ".join(f"the {chance.choice(PARTS)} is {mood}" for mood in moods).capitalize()
        writer.writerow([f"{review}.", "|".join(tags), price, "yes" if score > 0 else "no"])
