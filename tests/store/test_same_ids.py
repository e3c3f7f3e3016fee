"""A run has one id, whichever versions of numpy, pandas and Arrow read it.

`.ci/run` runs this on the oldest libraries too.
"""

import numpy as np
import pandas as pd
import pytest
from helpers import COUNTS, ROOT

# Unlike the example files, the frozen ones never change.
FROZEN = ROOT / "tests" / "frozen" / "0002"
FILES = {split: FROZEN / f"simulated_{split}.csv" for split in ("validation", "test")}
AT_HALF = {"threshold": 0.5, "threshold_source": "fixed"}
ROW = np.arange(200)
LABEL = (ROW % 7 == 0).astype(int)
# No random numbers and no logarithms, which may differ between versions of numpy.
SCORE = (ROW * 37 % 101 + 60 * LABEL) / 161


def frame(**columns):
    return pd.DataFrame({"id": ROW * 3 + 1000, "label": LABEL, "score": SCORE} | columns)


def written(method, name, **options):
    getattr(frame(), method)(name, index=False, **options)
    return name


def at_half(test, **options):
    return {"test": test, **AT_HALF, **options}


def by_class():
    scores = np.stack([ROW * step % 11 / 11 for step in (2, 3, 5)], axis=1)
    return {"test": (ROW % 3, scores)}


CASES = {
    "counts": lambda: COUNTS | {"params": {"depth": np.int64(3), "rate": np.float32(0.1)}},
    "chosen threshold": lambda: FILES,
    "frame": lambda: at_half(frame()),
    "csv": lambda: at_half(written("to_csv", "test.csv")),
    "parquet": lambda: at_half(written("to_parquet", "test.parquet")),
    "decimal commas": lambda: at_half(written("to_csv", "test.csv", sep=";", decimal=",")),
    "pair": lambda: at_half((LABEL, SCORE)),
    "float32": lambda: at_half((LABEL == 1, SCORE.astype("float32"))),
    "float16": lambda: at_half((LABEL, SCORE.astype("float16"))),
    "text ids": lambda: at_half(frame(id=[f"é-{row}" for row in ROW])),
    "categories": lambda: at_half(
        frame(label=pd.Categorical.from_codes(LABEL, ["no", "yes"]), site=ROW % 4), group_col="site"
    ),
    "weights": lambda: at_half(frame(weight=1 + ROW % 9 / 7), weight_col="weight"),
    "times as ids": lambda: at_half(
        frame(id=pd.to_datetime([f"{2000 + row}-03-01 09:30" for row in ROW]))
    ),
    "many classes": by_class,
}
IDS = {
    "counts": "f7a6969dd92a",
    "chosen threshold": "67029b72d54a",
    "frame": "aa54ffc68e29",
    "csv": "aa54ffc68e29",
    "parquet": "aa54ffc68e29",
    "decimal commas": "aa54ffc68e29",
    "pair": "d7194211a645",
    "float32": "b4a62ef60928",
    "float16": "260d205bc315",
    "text ids": "6192b3becf2d",
    "categories": "cd310325ea9c",
    "weights": "4ccc8cdb9c8c",
    "times as ids": "8fdc06f5befd",
    "many classes": "0f9ea09db09b",
}


@pytest.mark.parametrize("case", CASES)
def test_a_run_has_its_pinned_id(log, case):
    assert log.record("faults", model="m", **CASES[case]()).id == IDS[case]
