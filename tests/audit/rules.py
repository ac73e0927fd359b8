"""An allocation rule that needs no look, for tests that add arms or count events."""

FIXED = {"rule": "fixed", "ratio": [1, 1], "burn_in": None, "update_every": None, "min_share": None}
