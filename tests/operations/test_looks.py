"""What counts as a look at a test set, and what the budget of looks then refuses or reports."""

from pathlib import Path

import pytest
from helpers import REASON, WHY, refused, simulated

MARCH, APRIL, VALIDATION = 2, 3, 1


def scored(rows, model):
    return simulated(rows, model, rows=600, prevalence=0.15)


def run_on(log, test, model, experiment="e", validation=VALIDATION, **more):
    """A verified run of the model with this number. `test` may be None."""
    files = {"validation": scored(validation, model), "test": test and scored(test, model)}
    return log.record(experiment, model=f"m{model}", **files, **more)


def looks(log):
    (row,) = log.status("e").experiments
    return row["looks"]


def over_budget(log):
    return [found for found in log.audit("e").findings if found["rule"] == "over-budget"]


@pytest.fixture
def budgeted(log):
    log.plan("e", beta=2, rationale=REASON, max_test_looks=1)
    return log


@pytest.fixture
def champion(budgeted):
    Path("march.bin").write_text("weights")
    about = {"params": {"depth": 3}, "model_version": "march", "artifact": "march.bin"}
    run = run_on(budgeted, MARCH, 0, **about)
    budgeted.promote(run, reason=WHY)
    return run


def borrowing(log, model, rows=APRIL, **more):
    test = scored(rows, model)
    return log.record("e", model="m0", threshold_from="e@champion", test=test, **more)


@pytest.mark.parametrize("named", [{}, {"params": {"depth": 3}}, {"model_version": "march"}])
def test_the_very_same_model_is_a_rescoring_and_takes_no_look(budgeted, champion, named):
    again = borrowing(budgeted, 0, **named)
    assert (again.rescores, again.model_version) == (champion.id, "march")
    assert again.artifact == champion.artifact
    run_on(budgeted, APRIL, 1)
    assert looks(budgeted) == 1 and not over_budget(budgeted)


@pytest.mark.parametrize(
    "other", [{"params": {"try": 1}}, {"seed": 1}, {"params": {"try": 1}, "seed": 1}]
)
def test_a_retrained_model_is_no_rescoring_and_inherits_nothing(budgeted, champion, other):
    retrained = borrowing(budgeted, 1, **other)
    assert (retrained.rescores, retrained.model_version, retrained.artifact) == (None, None, None)
    assert looks(budgeted) == 1
    with refused("test-budget-spent"):
        borrowing(budgeted, 2, params={"try": 2}, seed=2)


def test_other_scores_given_as_the_champions_take_a_look_each(budgeted, champion):
    borrowing(budgeted, 0), borrowing(budgeted, 1)
    with refused("test-budget-spent"):
        borrowing(budgeted, 2)


def through_observe(log, model):
    log.observe(run_on(log, None, model), batch=scored(MARCH, model))


def through_labelled_alerts(log, model):
    run, batch = run_on(log, None, model), scored(MARCH, model)
    log.observe(run, batch=batch.assign(label=batch.label.where(batch.score >= run.threshold)))


def in_another_experiment(log, model):
    run_on(log, MARCH, model, experiment="faults")


def as_validation(log, model):
    run_on(log, None, model, validation=MARCH)


@pytest.mark.parametrize("best", [0, 2])
@pytest.mark.parametrize(
    "try_on_test", [through_observe, through_labelled_alerts, in_another_experiment, as_validation]
)
def test_over_budget(budgeted, try_on_test, best):
    """A candidate that was picked on the test rows in some other way has taken its looks."""
    for model in range(3):
        try_on_test(budgeted, model)
    with refused("test-budget-spent"):
        run_on(budgeted, MARCH, 7)
    run = run_on(budgeted, MARCH, best)
    (found,) = over_budget(budgeted)
    assert looks(budgeted) == 3 and found["severity"] == "error"
    with refused("not-promotable") as caught:
        budgeted.promote(run, reason=WHY)
    assert "over-budget" in caught.value.message


def test_looks_taken_later_do_not_spoil_a_run_or_its_seeds(budgeted):
    run_on(budgeted, MARCH, 0, seed=0)
    in_another_experiment(budgeted, 1)
    budgeted.record(
        "e", model="m0", seed=1, validation=scored(VALIDATION, 9), test=scored(MARCH, 9)
    )
    assert looks(budgeted) == 2 and not over_budget(budgeted)


def test_a_batch_of_spent_test_rows_is_refused_but_not_without_labels(budgeted):
    run_on(budgeted, MARCH, 0)
    other, batch = run_on(budgeted, None, 1), scored(MARCH, 1)
    with refused("test-budget-spent"):
        budgeted.observe(other, batch=batch)
    assert [row["kind"] for row in budgeted.history_rows("e")][-1] == "refusal"
    budgeted.observe(other, batch=batch.drop(columns="label"))
    budgeted.observe(other, batch=scored(APRIL, 1))
    assert looks(budgeted) == 1 and budgeted.verify().ok


def test_a_champions_observations_in_service_are_no_looks(budgeted, champion):
    april = scored(APRIL, 0)
    for batch in (april[:300], april[300:], april):
        budgeted.observe("e@champion", batch=batch)
    run_on(budgeted, APRIL, 1)
    borrowing(budgeted, 0)
    budgeted.observe("e@champion", batch=april, note="The labels were checked again.")
    assert looks(budgeted) == 1 and not over_budget(budgeted)


def test_last_months_test_set_may_be_this_months_validation(budgeted, champion):
    for model in (1, 2, 3):
        as_validation(budgeted, model)
    assert looks(budgeted) == 1
    budgeted.promote(run_on(budgeted, APRIL, 2, validation=MARCH), reason=WHY)
    assert looks(budgeted) == 1 and budgeted.audit("e").ok


def submit(log, model, name="q1", experiment="e"):
    test, validation = scored(MARCH, model).drop(columns="label"), scored(VALIDATION, model)
    return log.submit(
        experiment, model=f"m{model}", test_set=name, validation=validation, test=test
    )


def test_other_scores_under_an_open_submissions_name_are_a_look(budgeted):
    submit(budgeted, 0)
    with refused("test-budget-spent"):
        budgeted.record("e", model="m0", validation=scored(VALIDATION, 1), test=scored(MARCH, 1))
    run_on(budgeted, MARCH, 0)
    assert looks(budgeted) == 1


def test_a_set_that_only_seems_the_same_is_named_with_the_way_to_part_them(budgeted):
    run_on(budgeted, MARCH, 0, test_set="march")
    with refused("test-budget-spent") as caught:
        submit(budgeted, 1, "april")
    assert "the set 'march' in 'e'" in caught.value.message
    test = scored(MARCH, 1).drop(columns="label").assign(month=4)
    validation = scored(VALIDATION, 1).assign(month=2)
    files = {"validation": validation, "test": test, "id_col": ["id", "month"]}
    assert len(budgeted.submit("e", model="m1", test_set="april", **files).looks) == 1


def test_other_scores_than_a_batch_had_are_another_look(budgeted):
    source = run_on(budgeted, None, 1)
    budgeted.observe(source, batch=scored(MARCH, 1))
    with refused("test-budget-spent"):
        budgeted.record("e", model="m1", threshold_from=source, test=scored(MARCH, 2))
    budgeted.record("e", model="m1", threshold_from=source, test=scored(MARCH, 1))
    with refused("test-budget-spent"):
        budgeted.observe(source, batch=scored(MARCH, 3))
    assert looks(budgeted) == 1 and not over_budget(budgeted)


def test_a_batch_that_was_saved_with_less_precision_is_the_same_look(budgeted):
    source = run_on(budgeted, None, 1)
    budgeted.observe(source, batch=scored(MARCH, 1).astype({"score": "float32"}))
    budgeted.record("e", model="m1", threshold_from=source, test=scored(MARCH, 1))
    assert looks(budgeted) == 1
