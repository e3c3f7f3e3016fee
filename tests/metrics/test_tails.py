"""Tail probabilities against scipy, from small counts to the largest that can be recorded."""

from pathlib import Path

import numpy as np
import pytest
from helpers import REASON, record_counts
from scipy import stats

from evallog.basics import tails

# These lie on both sides of the point where sums give way to the normal curve.
SIZES = [50, 10**6, 10**8, 10**15]


@pytest.mark.parametrize("trials", SIZES)
@pytest.mark.parametrize("deviations", [-3, 0, 2, 4])
def test_binomial_and_poisson_tails(trials, deviations):
    seen = round(0.3 * trials + deviations * (0.21 * trials) ** 0.5)
    expected = stats.binom.sf(seen - 1, trials, 0.3)
    assert tails.binomial_at_least(seen, trials, 0.3) == pytest.approx(expected, rel=1e-3)
    expected = stats.poisson.cdf(seen, 0.3 * trials)
    assert tails.poisson_at_most(seen, 0.3 * trials) == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("trials", SIZES[:3])
def test_the_positives_to_catch(trials):
    assert tails.positives_to_catch(trials, 0.7, 0.95) == stats.binom.ppf(0.95, trials, 0.7) + 1


def test_fishers_test_where_one_sample_is_huge_or_both_are():
    # Beside a huge sample, a small one is binomial.
    expected = stats.binom.sf(79, 100, 0.6)
    assert tails.fisher_lower(6e14, 1e15, 80, 100) == pytest.approx(expected, rel=1e-6)
    assert tails.fisher_lower(20, 100, 4e14, 1e15) == pytest.approx(expected, rel=1e-6)
    apart = 2 * (2 * 0.25 * 1e15) ** 0.5
    found = tails.fisher_lower(5e14 - apart, 1e15, 5e14, 1e15)
    assert found == pytest.approx(stats.norm.cdf(-2), rel=1e-4)


@pytest.mark.parametrize("count", [10**6, 10**15])
def test_exact_intervals_of_large_counts(count):
    reach = (np.array(tails.exact_count(count)) - count) / count**0.5
    assert reach == pytest.approx([-1.96, 1.96], abs=0.01)
    reach = (np.array(tails.exact_share(count, count)) - 0.5) * (8 * count) ** 0.5
    assert reach == pytest.approx([-1.96, 1.96], abs=0.01)


def test_a_log_with_huge_counts_stays_usable(log, cli):
    floors = {"min_recall": 0.7, "max_alerts_per_day": 1e17, "events_per_day": 10_000}
    log.plan("huge", beta=2, rationale=REASON, **floors)
    run = record_counts(log, "gbm", 8 * 10**13, 10**13, 10**14, 5 * 10**15, experiment="huge")
    log.promote(run.id, reason=REASON)
    seen = log.observe(
        run.id, events=9 * 10**15, alerts=10**15, confirmed=4 * 10**14, missed=4 * 10**14
    )
    assert seen.recall_lost and seen.precision_lost and seen.alert_rate_left
    rules = {finding["rule"] for finding in cli("audit", "huge", "--json").json["findings"]}
    assert {"floor-breached", "prior-shift"} <= rules
    assert "huge" in cli("status", expect=None).out
    log.report("huge", "report.md")
    assert "0.500" in Path("report.md").read_text(encoding="utf-8")
