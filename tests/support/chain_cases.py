"""Tagged sequences, and a CRF for them."""

import numpy as np
import pandas as pd

SPEC = {
    "features": ["u", "v"],
    "outputs": {"type": "sequence", "target": "y", "group": "g"},
    "loss": "crf",
    "regularizer": {"type": "l2", "strength": 0.7},
    "intercept": False,
    "solve": {"tolerance": 1e-6},
}


def chains(count=30, seed=0):
    random = np.random.default_rng(seed)
    g = np.repeat(np.arange(count), random.integers(1, 7, count))
    y = np.cumsum(random.random(len(g)) < 0.4) % 3
    u, v = random.normal(size=(2, len(g))) + np.array([y == 1, y == 2])
    words = np.array(["The", "dog", "barks", "a", "Cat"])[(y + random.integers(0, 3, len(g))) % 5]
    columns = {"g": g, "u": u, "v": 3 * v + 1, "word": words, "w": 1.0 + g % 3}
    return pd.DataFrame(columns | {"y": np.array(["B-NP", "I-NP", "O"])[y]})
