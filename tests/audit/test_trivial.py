"""The rule `no-better-than-trivial`."""

import pytest
from helpers import record_counts, record_verified


def fired(run):
    return any(finding["rule"] == "no-better-than-trivial" for finding in run.findings)


def test_no_better_than_trivial(log):
    assert fired(record_counts(log, "alerts on 98%", 980, 48_020))
    assert fired(record_counts(log, "alerts at random", 100, 4_900))
    assert fired(record_verified(log, "noise", data={"skill": 0}))


@pytest.mark.parametrize(
    "tp, fp, rows", [(800, 200, 2_000), (50, 5, 50_000), (990, 20_000, 50_000)]
)
def test_a_useful_model_is_not_called_trivial(log, tp, fp, rows):
    assert not fired(record_counts(log, "useful", tp, fp, rows=rows))


def test_with_few_positives_skill_is_called_unshown_and_not_absent(log):
    run = record_counts(log, "weak", 2, 60, support=20, rows=2_000)
    (finding,) = [found for found in run.findings if found["rule"] == "no-better-than-trivial"]
    assert "10% of the positives and on 3.03% of the negatives" in finding["detail"]
    assert "With 20 positives, that does not show it to be better" in finding["detail"]
