import numpy as np
import pytest


@pytest.fixture(scope="session")
def small_model_options():
    """Return the options of a network that trains quickly."""
    return {
        "hidden": (16,),
        "width": 4,
        "bins": 8,
        "networks": 1,
        "epochs": 8,
        "learning_rate": 0.02,
        "backend": "numpy",
    }


@pytest.fixture
def shop_table():
    """Return (columns, sales). Oslo equals Bergen and Rome equals Milan; weekends and low prices increase sales."""
    rng = np.random.default_rng(0)
    city = rng.choice(["Oslo", "Bergen", "Rome", "Milan"], 400)
    price, day = rng.uniform(1, 9, 400), np.datetime64("2024-01-01") + rng.integers(0, 200, 400).astype("m8[D]")
    sales = 10.0 * np.isin(city, ["Rome", "Milan"]) - price + 4 * ~np.is_busday(day) + rng.normal(0, 0.3, 400)
    columns = {
        "city": city.tolist(),
        "price": price,
        "day": day.astype("datetime64[ms]"),
        "open": rng.random(400) < 0.5,
    }
    return columns, sales
