"""Writes an SQLite database of customers, their orders and their complaints, from January 2024 to June 2025.

Each customer orders at a pace of their own until they leave for good, often after a complaint that got no answer.
"""

import contextlib
import random
import sqlite3
from datetime import datetime, timedelta
from pathlib import Path

START, END = datetime(2024, 1, 1), datetime(2025, 7, 1)

random.seed(0)
customers, orders, complaints = [], [], []
for customer in range(1000):
    time = START + timedelta(hours=13 * customer)
    plan, usual_wait = random.choice(["basic", "plus"]), random.uniform(7, 45)
    customers.append((customer, str(time), plan))
    while time < END:
        orders.append((customer, str(time), round(random.lognormvariate(3.5, 0.6), 2)))
        answer = random.choices([None, "refund", "apology", "none"], [70, 10, 10, 10])[0]
        if answer:
            complaints.append((customer, str(time + timedelta(days=2)), answer))
        if random.random() < {"none": 0.6, "apology": 0.15}.get(answer, 0.03) * (1 if plan == "basic" else 0.5):
            break
        time += timedelta(hours=round(24 * usual_wait * random.uniform(0.3, 1.7)))

(folder := Path(__file__).parent / "data").mkdir(exist_ok=True)
(folder / "shop.db").unlink(missing_ok=True)
with contextlib.closing(sqlite3.connect(folder / "shop.db")) as database, database:
    database.execute("create table customers (customer integer primary key, joined, plan)")
    database.execute("create table orders (customer, ordered_at, amount)")
    database.execute("create table complaints (customer, closed_at, answer)")
    database.executemany("insert into customers values (?, ?, ?)", customers)
    database.executemany("insert into orders values (?, ?, ?)", orders)
    database.executemany("insert into complaints values (?, ?, ?)", [row for row in complaints if row[1] < str(END)])
