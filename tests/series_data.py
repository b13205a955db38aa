"""Small seeded series with a season and a trend, and a spec that forecasts them."""

import numpy as np
import pandas as pd
from support import spec_file

from prefect_tensorflow.spec import Spec


def sales(series=12, periods=120, frequency="D", season=7, seed=0, start="2023-01-02", columns=()):
    """A data frame with a row for each `store` and `date`, whose `units` have a level, a season, a trend and noise.

    More `periods` add rows and change none. `columns` may name any of these:

    - `region`, a category that is constant for a store;
    - `price`, a number that is known in advance, and `deal`, such a category. Both move the units of their period;
    - `visits`, a number that moves the units of the next period, and is known only from the past.
    """
    dates, steps = pd.date_range(start, periods=periods, freq=frequency), np.arange(periods)
    frames = []
    for number in range(series):
        of_store, noise, prices, deals, visitors = (np.random.default_rng([seed, number, part]) for part in range(5))
        level, phase, growth = of_store.uniform(50, 500), of_store.uniform(0, 0.5), of_store.uniform(0, 0.002)
        shape = (1 + 0.3 * np.sin(2 * np.pi * steps / season + phase)) * (1 + growth * steps)
        price, deal = prices.uniform(1.5, 2.5, periods).round(2), deals.random(periods) < 0.2
        visits = visitors.normal(100, 10, periods + 1).round()
        shape *= (2 / price if "price" in columns else 1) * (1 + 0.5 * deal if "deal" in columns else 1)
        shape *= visits[:-1] / 100 if "visits" in columns else 1
        units = (level * shape * (1 + noise.normal(0, 0.05, periods))).round(1)
        others = {
            "region": ["north", "south"][number % 2],
            "price": price,
            "deal": np.where(deal, "coupon", "none at all"),
            "visits": visits[1:],
        }
        rows = {"store": f"S{number:02}", "date": dates, "units": units}
        frames.append(pd.DataFrame(rows | {name: others[name] for name in columns}))
    return pd.concat(frames, ignore_index=True)


def with_future(frame, periods):
    """The frame with each store's last periods as its future: they keep only what is known in advance."""
    is_future = frame.groupby("store").cumcount(ascending=False) < periods
    return frame.assign(**{name: frame[name].mask(is_future) for name in ("units", "visits") if name in frame})


def forecast_spec(folder, frame=None, horizon=7, **settings):
    """Writes spec.yaml, and the frame as data.csv if there is one. Returns the spec, whose effort is low.

    The frame's `price` and `deal` are known. Other settings are as for `spec_in`, such as `forecast__gaps="zero"`.

        spec = forecast_spec(tmp_path, sales(columns=["price"]), evaluate__backtests=2)
    """
    folder.mkdir(parents=True, exist_ok=True)
    if frame is not None:
        frame.to_csv(folder / "data.csv", index=False)
    known = [name for name in ("price", "deal") if frame is not None and name in frame]
    roles = {
        "data": {"train": "data.csv", "entity": "store", "time": "date"},
        "target": "units",
        "forecast": {"horizon": horizon, "known": known},
        "model": {"effort": "low"},
        "train": {},
    }
    return Spec.load(spec_file(folder, **roles | settings))
