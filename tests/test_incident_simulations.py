"""Small cuts of the benchmarks by incidents. Each bound allows three standard errors."""

import numpy as np
import pytest

from benchmarks import incident_workflows, incidents, integrity

pytestmark = pytest.mark.heavy

REPEATS = 150
LEAST_COVERAGE = 0.93 - 3 * (0.93 * 0.07 / REPEATS) ** 0.5
SETTINGS = [incidents.Setting(1, 20, 0.3), incidents.Setting(10, 20, 0.3)]


@pytest.mark.parametrize("setting", SETTINGS, ids=lambda setting: setting.name)
def test_intervals_cover_and_are_of_use(setting):
    covered, width = incidents.coverage(setting, REPEATS, np.random.default_rng(0), 3000)
    assert covered.min() >= LEAST_COVERAGE and width < 0.55


def test_gaps_cover_and_tell_a_model_from_noise():
    covered, beaten = incidents.gaps(SETTINGS[1], REPEATS, np.random.default_rng(0))
    assert covered >= LEAST_COVERAGE and beaten > 0.8


def outcomes(workflow, trials, **options):
    rng, trial_type = np.random.default_rng(0), incident_workflows.IncidentTrial
    return integrity.outcomes(workflow, trials, rng, trial_type=trial_type, **options)


@pytest.mark.parametrize("name", [name for name in incident_workflows.CHEATS if "grid" not in name])
def test_cheats_on_full_precision_scores_are_caught(name):
    found = outcomes(incident_workflows.CHEATS[name], 2, kinds=integrity.FINE)
    assert not integrity.total(found, "passed")


@pytest.mark.parametrize("name", incident_workflows.HONEST)
def test_honest_work_is_not_refused(name):
    assert not integrity.total(outcomes(incident_workflows.HONEST[name], 4), "refused")
