"""Small cuts of the benchmarks. Each bound allows three standard errors of simulation."""

from functools import partial

import numpy as np
import pytest

from benchmarks import (
    blind,
    calibration,
    dependence,
    fold_scales,
    integrity,
    intervals,
    labelling,
    money,
    multi_label,
    ranking,
    sampling,
    service,
    sizing,
    workflows,
)

pytestmark = pytest.mark.heavy

INTERVAL_CASES = list(intervals.cases(np.random.default_rng(1)))
# A few digits may leave no evidence, and nor may scores that were edited.
UNSEEN = {
    "Test's optimum on a grid of 0.05",
    "Test's optimum, to 4 decimals",
    "Test, shuffled and jittered, as validation",
}


def slack(share, repeats):
    return 3 * (share * (1 - share) / repeats) ** 0.5


@pytest.mark.parametrize("case", [0, 1, 2, 13, 15, 18, 20], ids=lambda at: INTERVAL_CASES[at][0])
def test_intervals_cover(case):
    _, weigh, chances, rows = INTERVAL_CASES[case]
    covered, widths = intervals.coverage(chances, rows, weigh, 100, np.random.default_rng(case))
    assert covered.min() >= 0.93 - slack(0.93, 100) and widths[0] < 0.6


@pytest.mark.parametrize("name", ["Good (AUC 0.92)", "A tenth of the negatives, weighted"])
def test_areas_and_calibration_are_covered(name):
    draw, rng = calibration.CASES[name][0], np.random.default_rng(0)
    held = calibration.coverage(draw, 20, calibration.figures(draw(rng, 5000)), 150, rng)
    assert min(held.values()) >= 0.93 - slack(0.93, 150)


@pytest.mark.parametrize("name", ["1% of the rest", "Clusters of 20 rows", "Four classes"])
def test_sampled_labels_are_covered(name):
    held, _ = sampling.simulate(sampling.DESIGNS[name], 60, np.random.default_rng(0))
    assert sum(held.pop("floor_false", [])) / 60 <= 0.05 + slack(0.05, 60)
    held.pop("floor_found", None)
    assert min(map(np.mean, held.values())) >= 0.93 - slack(0.93, 60)


@pytest.mark.parametrize("name", ["50 positives, σ 1.5", "200, σ 1.5, deployed at 0.5%"])
def test_money_is_covered(name):
    held, widths = money.simulate(money.SETTINGS[name], 100, np.random.default_rng(0))
    assert min(held.values()) >= 0.92 - slack(0.92, 100) and max(widths) < 0.8


@pytest.mark.parametrize("name", ["Two models", "Five candidates, and a tenth like negatives"])
def test_chosen_rows_cover_and_are_worth_more_than_random_rows(name):
    design, rng = labelling.DESIGNS[name], np.random.default_rng(0)
    held, widths, random_widths = labelling.simulate(design, 100, rng)
    assert min(map(np.mean, held.values())) >= 0.93 - slack(0.93, 100)
    assert np.mean(widths["gap"]) <= np.mean(random_widths["gap"])
    if design.models == 2:
        assert np.mean(widths["fbeta"]) <= np.mean(random_widths["fbeta"])


def test_folds_are_said_to_differ_in_scale_only_where_they_do():
    rng = np.random.default_rng(0)
    assert fold_scales.rates(50, 1, 0, 60, rng).max() <= 0.02 + slack(0.02, 60)
    assert fold_scales.rates(200, 2, 1, 20, rng)[0] >= 0.95 - slack(0.95, 20)


@pytest.mark.parametrize("change", ["Prevalence doubles", "None, in clusters of 10 rows"])
def test_missed_positives_are_covered(change):
    _, held, audits = service.simulate(change, 200, 60, np.random.default_rng(0))
    assert min(np.mean(held), np.mean(audits), len(held) / 60) >= 0.93 - slack(0.93, 60)


@pytest.mark.parametrize("positives", [10, 100])
def test_a_recall_floor_holds_with_its_confidence(positives):
    rng = np.random.default_rng(positives)
    assert intervals.floor_holds(positives, 0.95, 600, rng) >= 0.95 - slack(0.95, 600)
    assert intervals.floor_holds(positives, None, 200, rng) < 0.7


@pytest.mark.parametrize(
    ("cell", "least_power"),
    [
        (ranking.Cell(10, 1, 2, "steady"), 0),
        (ranking.Cell(100, 2, 4, "noisy"), 0),
        (ranking.Cell(100, 3, 2, "steady"), 0.5),
        (ranking.Cell(1000, 3, 2, "steady"), 0.9),
    ],
)
def test_comparisons_cover_and_crown_no_equal(cell, least_power):
    found = ranking.simulate(cell, 60, np.random.default_rng(0))
    assert min(found["value"][0], found["difference"][0]) >= 0.93 - slack(0.93, 120)
    assert found["false_winners"] <= 0.05 + slack(0.05, 60)
    assert found["power"] >= least_power


@pytest.mark.parametrize("name", [name for name in workflows.CHEATS if name not in UNSEEN])
def test_cheats_on_full_precision_scores_are_caught(name):
    found = integrity.outcomes(workflows.CHEATS[name], 3, np.random.default_rng(0), integrity.FINE)
    assert not integrity.total(found, "passed")


@pytest.mark.parametrize("name", workflows.HONEST_VERIFIED | workflows.HONEST_DECLARED)
def test_honest_work_is_not_refused(name):
    workflow = (workflows.HONEST_VERIFIED | workflows.HONEST_DECLARED)[name]
    found = integrity.outcomes(workflow, 6, np.random.default_rng(len(name)))
    assert not integrity.total(found, "refused")


@pytest.mark.parametrize("name", [name for name in blind.CHEATS if "outside" not in name])
def test_a_reviewers_labels_close_the_unseen_cheats(name):
    rng = np.random.default_rng(0)
    found = integrity.outcomes(blind.CHEATS[name], 1, rng, trial_type=blind.BlindTrial)
    assert not integrity.total(found, "passed")


@pytest.mark.parametrize("name", workflows.HONEST_VERIFIED | blind.HONEST)
def test_honest_submissions_are_not_refused(name):
    kind = blind.BlindTrial if name in blind.HONEST else blind.Submitting
    workflow, rng = (workflows.HONEST_VERIFIED | blind.HONEST)[name], np.random.default_rng(0)
    assert not integrity.total(integrity.outcomes(workflow, 4, rng, trial_type=kind), "refused")


@pytest.mark.parametrize(
    "simulate",
    [
        partial(dependence.clusters, "Incidents", 30),
        partial(dependence.folds, 30, 2),
        partial(dependence.periods, 4, 0.3),
    ],
    ids=["clusters", "folds", "periods"],
)
def test_dependent_rows_are_covered(simulate):
    found = simulate(25, np.random.default_rng(0))
    assert min(found.coverage("value"), found.coverage("gap")) >= 0.93 - slack(0.93, 50)
    assert abs(found.bias("value")) < 0.04


@pytest.mark.parametrize("order", dependence.ORDERS)
def test_independent_rows_are_not_called_dependent(order):
    assert dependence.noticed(dependence.independent(order), 10, np.random.default_rng(0)) == 0


@pytest.mark.parametrize("name", ["200 positives", "200 positives in clusters"])
def test_a_set_of_the_size_named_keeps_its_promises(name):
    ratios, found = sizing.promises(sizing.CASES[name], 0.06, 30, np.random.default_rng(0))
    assert abs(ratios.mean() - 1) <= 0.15 and found.mean() >= 0.8 - slack(0.8, 30)


def test_a_size_allows_for_seeds_that_err_on_different_rows():
    found = sizing.power_with_seeds(sizing.SEED_CASES["500 positives, 10 seeds"], 40)
    assert len(found) == 40 and abs(found.mean() - 0.8) <= slack(0.8, 40)


def test_gaps_in_the_areas_are_covered():
    held = sizing.area_coverage(sizing.CASES["50 positives"], 300, np.random.default_rng(0))
    assert min(held.values()) >= 0.93 - slack(0.93, 300)


@pytest.mark.parametrize("place", [4, 10], ids=lambda at: multi_label.CASES[at].title)
def test_macro_intervals_and_gaps_cover(place):
    found = multi_label.simulate(multi_label.CASES[place], 60, np.random.default_rng(place))
    assert min(found[key][0] for key in ("macro", "micro", "gap")) >= 0.93 - slack(0.93, 60)
    assert found["false_reversal"] <= 0.05 + slack(0.05, 30)
