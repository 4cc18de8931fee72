"""A made-up experiment with something for every model. RandomState's numbers are the same in every numpy."""

import numpy as np
import pandas as pd

from allocator import analyze


def shoppers(n=1500, seed=1, accounts=None):
    """With `accounts`, those are what is randomised, and each has a level of its own."""
    chance = np.random.RandomState(seed)
    account = chance.randint(accounts, size=n) if accounts else np.arange(n)
    arm, level = account % 3, chance.normal(size=n)[account]
    history, region = chance.gamma(4, 5, n), chance.choice(["north", "south", "west"], n, p=[0.5, 0.3, 0.2])
    visits = 0.5 * arm + 0.05 * history + level + chance.normal(size=n)
    trust = 0.4 * arm + chance.normal(size=n)
    noise = chance.normal(size=n) * (2 + arm) + 2 * chance.normal(size=n)[account]
    spend = 20 + 2 * visits + 0.6 * arm + trust + (0.3 + 0.1 * arm) * history + 3 * (region == "west") + noise
    answers = {f"q{at}": slope * trust + chance.normal(size=n) for at, slope in enumerate((1, 0.8, 1.3), 1)}
    return pd.DataFrame(
        {
            "group": np.array(["control", "b", "c"])[arm],
            "account": account,
            "history": history,
            "region": region,
            "visits": visits,
            "spend": spend,
            "rating": np.digitize(0.3 * arm + level + chance.logistic(size=n), [-2, -0.5, 1, 2.5]) + 1,
            "plan": np.array(["free", "basic", "pro"])[np.digitize(trust, [0.3, 1.2])],
            **answers,
        }
    )


def modelled(frame, **options):
    return analyze(frame, **{"variant": "group", "metric": "spend", "resamples": 99, **options})
