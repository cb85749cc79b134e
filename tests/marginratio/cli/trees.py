"""A small labelled table for the commands to read."""

import numpy as np
import pandas as pd

Y = np.repeat(["elm", "oak"], 12)
X = (np.random.default_rng(0).normal(size=(24, 3)) + (Y == "oak")[:, None]) * [1, 3, 0.5] + 5
FRAME = pd.DataFrame(X, columns=["width", "dry_mass", "age"]).assign(kind=Y)
COMPONENTS = ["component_1", "component_2", "component_3"]
