"""No threshold from test becomes a champion under --require-verified; honest look-alikes do."""

import numpy as np
import pandas as pd
import pytest
from helpers import REASON, counted, refused, simulated
from scipy import stats
from sklearn import metrics as sk

import evallog
from benchmarks.workflows import tuned

VALIDATION, TEST = simulated(1), simulated(2)
BARE_VALIDATION, BARE_TEST = (each.drop(columns="id") for each in (VALIDATION, TEST))
RNG = np.random.default_rng(0)
NOISE = RNG.normal(size=len(TEST))


@pytest.fixture
def log(log):
    log.plan("faults", require_verified=True, amend="Only verified runs will do.")
    return log


def record(log, validation=None, test=TEST, experiment="faults", model="m", **more):
    return log.record(experiment, model=model, validation=validation, test=test, **more)


def promotable(log, run):
    try:
        return log.promote(run, reason=REASON).run == run.id
    except evallog.Refused:
        return False


def errors(run):
    return [each["rule"] for each in run.findings if each["severity"] == "error"]


def test_one_set_of_scores_gets_one_verified_threshold(any_log):
    first = record(any_log, VALIDATION)
    trial = record(any_log, simulated(3), None)
    for way in ({"validation": simulated(4), "model": "renamed"}, {"threshold_from": trial}):
        with refused("threshold-retried") as caught:
            record(any_log, test=BARE_TEST[::-1], **way)
        assert first.id in caught.value.message
    assert record(any_log, VALIDATION, model="renamed").threshold == first.threshold
    resaved = record(any_log, VALIDATION.astype({"score": "float32"}), model="resaved")
    assert resaved.confusion == first.confusion and not errors(resaved)
    assert not errors(record(any_log, threshold=0.5, threshold_source="fixed"))


def test_a_declared_threshold_may_be_followed_by_one_verified(any_log):
    record(any_log, threshold=0.3, threshold_source="external")
    assert promotable(any_log, record(any_log, VALIDATION))
    with refused("threshold-retried"):
        record(any_log, simulated(3))


def test_a_second_threshold_after_a_retraction_needs_a_waiver(log):
    log.retract(record(log, VALIDATION), reason="Wrong file.")
    second = record(log, simulated(3))
    assert errors(second) == ["threshold-retried"] and not promotable(log, second)
    log.waive(second, "threshold-retried", reason="It really was the wrong file.")
    assert promotable(log, second)


@pytest.mark.parametrize(
    "retry",
    [
        {"validation": simulated(3), "experiment": "other", "beta": 2, "rationale": REASON},
        {"validation": simulated(3), "test": TEST.iloc[1:]},
        {"validation": simulated(3), "test": TEST.assign(score=TEST["score"] + 1e-10 * NOISE)},
        {"validation": VALIDATION, "test": TEST.assign(score=TEST["score"] * 1.2)},
        {"validation": simulated(3).assign(w=1), "test": TEST.assign(w=2), "weight_col": "w"},
        {"validation": simulated(3), "test": TEST.round(2)},
        {"validation": simulated(1, model_seed=1), "test": TEST.round(3)},
        {"validation": simulated(3), "test": TEST.assign(score=TEST["score"] + 1e-4 * NOISE)},
        {"validation": counted(simulated(3)), "test": counted(TEST.round(4)), "count_col": "n"},
        {"validation": simulated(3), "test": BARE_TEST[::-1].assign(score=TEST["score"] ** 2)},
    ],
    ids=[
        *("elsewhere", "a row short", "jittered", "rescaled", "reweighted", "rounded"),
        *("another trial", "jittered more", "counted", "shuffled and rescaled"),
    ],
)
def test_a_retry_in_another_form_is_an_audit_error(log, retry):
    record(log, VALIDATION)
    log.prune("faults")
    assert errors(record(log, **retry)) == ["threshold-retried"]


def test_weights_excuse_a_second_threshold_once(log):
    def weighted(times):
        both = (each.assign(w=times - (times - 1) * each["label"]) for each in (VALIDATION, TEST))
        return record(log, *both, weight_col="w")

    record(log, VALIDATION)
    assert not errors(weighted(5))
    assert errors(weighted(30)) == ["threshold-retried"]


@pytest.mark.parametrize(
    ("in_validation", "test"),
    [(0.05, TEST["score"] ** 1.2), (1e-3, TEST["score"] + 1e-4 * NOISE)],
    ids=["calibrated", "nearly identical"],
)
def test_a_close_model_with_its_own_scores_for_one_validation_set(log, in_validation, test):
    first = record(log, VALIDATION)
    own = VALIDATION.assign(score=VALIDATION["score"] + in_validation * (NOISE + 5))
    second = record(log, own, TEST.assign(score=test), model="other")
    assert second.confusion != first.confusion and promotable(log, second)


@pytest.mark.parametrize(
    "change",
    [lambda s: s**2, lambda s: s.mask(s.index % 5 == 0, s / 3)],
    ids=["recalibrated", "a rule on top"],
)
def test_a_model_made_from_another_has_a_threshold_of_its_own(log, change):
    record(log, VALIDATION)
    both = (each.assign(score=change(each["score"])) for each in (VALIDATION, TEST))
    assert promotable(log, record(log, *both, model="other"))


def test_a_threshold_for_other_params_is_only_declared(log):
    trial = record(log, VALIDATION, None, params={"depth": 3, "rate": 0.1}, seed=0)
    with refused("unverified") as caught:
        record(log, threshold_from=trial, params={"depth": 9, "rate": 0.1})
    assert "other values of 'depth'" in caught.value.message
    bare = record(log, test=simulated(3), threshold_from=trial)
    with refused("unverified"):
        record(log, threshold_from=bare, params={"depth": 9})
    refit = record(log, threshold_from=trial, params={"depth": 3.0, "refit": True}, seed=1)
    assert promotable(log, refit)


def test_without_the_requirement_such_a_run_is_recorded_as_declared(log):
    loose = {"experiment": "loose", "beta": 2, "rationale": REASON}
    trial = record(log, VALIDATION, None, params={"depth": 3}, **loose)
    run = record(log, threshold_from=trial, params={"depth": 9}, **loose)
    assert (run.evidence, run.threshold) == ("declared", trial.threshold)
    assert "other values of 'depth'" in run.notes[0] and log.verify(recompute=True).ok


@pytest.mark.parametrize("rows", [400, 2000, 50_000])
def test_a_copy_in_another_form(log, rows):
    test, other = (simulated(seed, rows=rows, ids=False) for seed in (2, 3))
    forms = [
        lambda v: (counted(v.round(4)), test.assign(n=1), {"count_col": "n"}),
        lambda v: (v.assign(n=1), counted(test.round(4)), {"count_col": "n"}),
        lambda v: (counted(v.round(4)), test.assign(n=1), {"weight_col": "n"}),
        lambda v: (v.round(4).iloc[1:], test, {}),
        lambda v: (v.assign(score=np.floor(v["score"] * 1e4) / 1e4).iloc[:0:-1], test, {}),
    ]
    for at, form in enumerate(forms):
        validation, tested, options = form(test)
        with refused("splits-overlap"):
            record(log, validation, tested, **options)
        validation, tested, options = form(other)
        honest = record(log, validation, tested, f"e{at}", beta=2, rationale=REASON, **options)
        assert "splits-share-rows" not in [each["rule"] for each in honest.findings]


def test_a_near_copy_of_coarse_scores_needs_a_waiver(log):
    coarse = simulated(2, rows=20_000, ids=False)
    coarse["score"] = (coarse["score"] * 20).round() / 20
    run = record(log, coarse.iloc[:0:-1], coarse)
    assert errors(run) == ["splits-share-rows"] and not promotable(log, run)


@pytest.mark.parametrize(
    "form", [lambda p: p.round(2), lambda p: stats.norm.ppf(p * 0.9999)], ids=["rounded", "normal"]
)
def test_scores_made_from_ranks_are_no_copy(log, form):
    def ranked(seed, rows):
        rng = np.random.default_rng(seed)
        label = rng.permutation(rows) < rows // 10
        ranks = pd.Series(rng.normal(9.0 * label)).rank(pct=True)
        return pd.DataFrame({"label": label * 1, "score": form(ranks)})

    assert promotable(log, record(log, ranked(1, 5000), ranked(2, 7300)))


FLIPPED = TEST["label"].where(TEST.index != 7, 1 - TEST["label"])
SAME_ROWS = {
    "jittered": TEST.assign(score=TEST["score"] + 0.01 * NOISE),
    "float16": TEST.astype({"score": "float16"}).astype({"score": float}),
    "three digits": TEST.assign(score=[float(f"{each:.3g}") for each in TEST["score"]]),
    "one label": TEST.assign(label=FLIPPED, score=TEST["score"] + 1e-3 * NOISE),
    "another seed": simulated(2, model_seed=1),
    "a fifth, jittered": pd.concat([VALIDATION, TEST.assign(score=TEST["score"] * 1.01)[:400]]),
}


@pytest.mark.parametrize("form", SAME_ROWS)
def test_the_same_ids_and_labels(log, form):
    with refused("splits-overlap") as caught:
        record(log, SAME_ROWS[form])
    assert "add the period to the id" in caught.value.message


def test_the_same_order_of_labels_with_jittered_scores(log):
    jittered = SAME_ROWS["jittered"]
    with refused("splits-overlap"):
        record(log, jittered.drop(columns="id"), BARE_TEST)
    numbered = (each.assign(id=range(len(TEST))) for each in (jittered, TEST))
    assert not promotable(log, record(log, *numbered))


def test_the_same_machines_in_a_later_period(log):
    assert promotable(log, record(log, VALIDATION.assign(id=TEST["id"])))
    later = simulated(4)
    healthy = (VALIDATION["label"] == 0) & (later["label"] == 0)
    steady = later.assign(
        id=VALIDATION["id"], score=later["score"].mask(healthy, VALIDATION["score"])
    )
    assert promotable(log, record(log, VALIDATION, steady))
    lasting = (simulated(5, model_seed=year).assign(year=year) for year in (1, 2))
    assert promotable(log, record(log, *lasting, id_col=["id", "year"]))


@pytest.mark.parametrize("ids", [True, False])
def test_pruning_the_lender_hides_no_copy(log, ids):
    test = simulated(2, ids=ids).round(2)
    lender = record(log, test, None)
    log.prune("faults")
    passed_on = record(log, test=simulated(3), threshold_from=lender)
    for source in (lender, passed_on):
        with refused("splits-overlap"):
            record(log, test=test, threshold_from=source)


def test_pruning_the_lender_hides_no_rounded_copy(log):
    copy, honest = (record(log, each.round(4)[1:], None) for each in (BARE_TEST, simulated(3)))
    log.prune("faults")
    assert errors(record(log, threshold_from=copy)) == ["threshold-at-test-optimum"]
    assert not errors(record(log, test=simulated(4), threshold_from=honest))


def test_files_numbered_in_each_split_and_sorted_by_class(log):
    names = [f"img_{number:04}.png" for number in range(560)]
    labels = np.repeat([0, 1], [500, 60])
    validation, test, later = (
        pd.DataFrame({"id": names, "label": labels, "score": 2 * labels + noise})
        for noise in NOISE[:1680].reshape(3, -1)
    )
    run = record(log, validation, test)
    assert "splits-share-rows" in [each["rule"] for each in run.findings] and not errors(run)
    log.prune("faults")
    assert errors(record(log, test=later, threshold_from=run)) == ["splits-share-rows"]


HARD = (TEST["score"] >= tuned(TEST)) * 1


@pytest.mark.parametrize(
    ("p0", "p1"),
    [
        (1 - HARD, HARD),
        (0.9 - 0.8 * HARD, 0.1 + 0.8 * HARD),
        (tuned(TEST), TEST["score"]),
        (1 - HARD, TEST["score"]),
        (1 - HARD, HARD.mask(HARD.index == 0, 0.01 + 0.9 * HARD)),
        (2 * tuned(TEST) - TEST["score"], TEST["score"]),
        (0, TEST["score"] - tuned(TEST)),
    ],
    ids=["hard", "smoothed", "a constant", "one hard", "one cell changed", "mirrored", "shifted"],
)
def test_decisions_as_class_scores_are_only_declared(log, p0, p1):
    given = {"test": TEST.assign(p0=p0, p1=p1), "class_score": {0: "p0", 1: "p1"}}
    with refused("unverified"):
        record(log, **given)
    run = record(log, experiment="loose", beta=2, rationale=REASON, **given)
    assert run.evidence == "declared" and log.verify(recompute=True).ok
    assert run.metrics["recall"] == sk.recall_score(TEST["label"], given["test"].eval("p1 > p0"))


def test_one_hot_classes_are_only_declared(log):
    labels = np.arange(90) % 3
    with refused("unverified"):
        record(log, test=(labels, np.eye(3)[np.roll(labels, 30)]))
    assert record(log, test=(labels, RNG.dirichlet(np.ones(3), 90))).evidence == "verified"


CHANCE = TEST["score"]
FOREST = (CHANCE**8 * 25).round() / 25
REAL = {
    "chances": (1 - CHANCE, CHANCE),
    "cut short": (np.floor(100 - 100 * CHANCE) / 100, np.floor(100 * CHANCE) / 100),
    "percentages": (100 - 100 * CHANCE, 100 * CHANCE),
    "votes": (25 - 25 * FOREST, 25 * FOREST),
    "weighted votes": (7.3 - 7.3 * CHANCE, 7.3 * CHANCE),
    "mostly 0": (1 - FOREST, FOREST),
    "logs": (np.log1p(-CHANCE), np.log(CHANCE)),
    "logits": (-NOISE, NOISE),
    "one logit": (0, NOISE),
    "a weak logit": (0, NOISE / 20),
    "against the rest": (1 - simulated(2, model_seed=1)["score"], CHANCE),
}


@pytest.mark.parametrize("kind", REAL)
def test_real_class_scores_are_verified(log, kind):
    p0, p1 = REAL[kind]
    rows = TEST.assign(p0=p0, p1=p1)
    assert promotable(log, record(log, test=rows, class_score={0: "p0", 1: "p1"}))


def test_hard_labels_as_scores_are_only_declared(log):
    hard_validation = VALIDATION.assign(score=VALIDATION["score"].round())
    for splits in ((VALIDATION, TEST.assign(score=HARD)), (hard_validation, TEST)):
        with refused("unverified"):
            record(log, *splits)


BEST = tuned(TEST, midpoint=True)


@pytest.mark.parametrize("half", [1e-6, 0.01, 0.2])
@pytest.mark.parametrize("middle", [BEST, np.floor(tuned(TEST) * 1e4) / 1e4])
def test_two_validation_rows_around_the_optimum(log, middle, half):
    run = record(log, ([0, 1], [middle - half, middle + half]))
    assert errors(run) == ["validation-too-small"] and not promotable(log, run)


@pytest.mark.parametrize("times", [[0, 1, 1], [900, 50, 50]])
def test_a_few_lines_around_the_optimum_of_coarse_scores(log, times):
    test = TEST.round(1).assign(n=1)
    lines = {"label": [0, 0, 1], "score": [0, tuned(test) - 0.1, tuned(test)], "n": times}
    run = record(log, pd.DataFrame(lines), test, count_col="n")
    assert errors(run) == ["validation-too-small"]


def test_scores_that_are_as_coarse_in_test_make_no_small_validation_set(log):
    coarse = (each.assign(score=(each["score"] * 2).round() / 2) for each in (VALIDATION, TEST))
    assert "validation-too-small" not in [each["rule"] for each in record(log, *coarse).findings]


def test_two_validation_rows_elsewhere_only_warn(log):
    run = record(log, ([0, 1], [0.6, 0.8]))
    assert "validation-too-small" in [each["rule"] for each in run.findings]
    assert promotable(log, run)


def test_a_large_validation_set_moved_onto_the_optimum(log):
    shift = BEST - tuned(VALIDATION, midpoint=True)
    run = record(log, VALIDATION.assign(score=VALIDATION["score"] + shift))
    assert errors(run) == ["threshold-at-test-optimum"]
