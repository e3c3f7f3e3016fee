import numpy as np
import pandas as pd
import pytest
from helpers import COUNTS, REASON, WHY, record_counts, record_verified, simulated
from sklearn import metrics as sk

import evallog


def counts(log, model, tp, fp, support=1000, **more):
    return record_counts(log, model, tp, fp, support, rows=51 * support, **more)


def fixed(log, model, rows, **more):
    return log.record(
        "faults", model=model, test=rows, threshold=0.5, threshold_source="fixed", **more
    )


def names(comparison):
    return [each["candidate"] for each in comparison.models]


def test_a_clear_winner_and_the_same_answer_every_time(any_log):
    runs = [record_verified(any_log, "good", seed, data={"skill": 3.2}) for seed in range(3)]
    for seed in range(3):
        record_verified(any_log, "poor", seed, data={"skill": 1.8})
    result = any_log.compare("faults")
    good, poor = result.models
    assert (result.winner, result.paired, result.metric, result.beta) == ("good", True, "fbeta", 2)
    values = [run.metrics["fbeta"] for run in runs]
    assert good["runs"] == [run.id for run in runs]
    assert (good["value"], good["seed_sd"]) == pytest.approx(
        (np.mean(values), np.std(values, ddof=1))
    )
    assert good["by_beta"]["1"] == pytest.approx(np.mean([run.metrics["f1"] for run in runs]))
    assert good["p_best"] > 0.99 and good["p_best"] + poor["p_best"] == pytest.approx(1)
    (pair,) = result.pairs
    assert pair["difference"] == good["value"] - poor["value"]
    assert 0 < pair["interval"][0] < pair["difference"] < pair["interval"][1]
    assert any_log.compare("faults").to_dict() == result.to_dict()


def test_a_paired_interval_agrees_with_resampling_the_rows(log):
    first, second = (simulated(2, seed, rows=6000) for seed in (0, 1))
    fixed(log, "a", first)
    fixed(log, "b", second.sample(frac=1, random_state=0))
    label, rng = first["label"].to_numpy(), np.random.default_rng(0)
    times = rng.multinomial(6000, np.full(6000, 1 / 6000), 2000)

    def f2(rows):
        flagged = (rows["score"] >= 0.5).to_numpy()
        return 5 * (times @ (label * flagged)) / (times @ (4 * label + flagged))

    (pair,) = log.compare("faults").pairs
    gaps = (f2(first) - f2(second)) * (1 if pair["a"] == "a" else -1)
    assert pair["interval"] == pytest.approx(np.quantile(gaps, [0.025, 0.975]), abs=0.004)


def test_models_a_and_b_swap_at_the_published_beta(log, cli):
    for model, precision, recall in (("A", 0.88, 0.42), ("B", 0.64, 0.73)):
        rates = {"precision": precision, "recall": recall, "support": 400, "prevalence": 0.02}
        log.record("faults", model=model, threshold_source="validation", **rates)
    result = log.compare("faults")
    exact = ((1 / 0.64 - 1 / 0.88) / (1 / 0.42 - 1 / 0.73)) ** 0.5
    assert result.pairs[0]["crossover_beta"] == pytest.approx(exact, abs=1e-9)
    assert (result.winner, result.paired) == ("B", False)
    shown = cli("compare", "faults", "--full").prose
    assert "0.649" in shown and "Unpaired" in shown and "0.722 0.569 0.469" in shown
    assert shown.index("B wins") < shown.index("candidate")


def test_a_model_that_is_better_on_both_never_swaps(log):
    counts(log, "a", 800, 100)
    counts(log, "b", 700, 200)
    assert log.compare("faults").pairs[0]["crossover_beta"] is None


def test_too_few_positives(log):
    counts(log, "a", 9, 3, support=12)
    counts(log, "b", 8, 3, support=12)
    result = log.compare("faults")
    assert (result.winner, result.cause) == (None, "positives")
    assert "too close to call" in result.verdict and "too few positives (12)" in result.verdict


def test_too_few_seeds(log):
    for model, hits in (("a", (7000, 8400)), ("b", (7100, 7500))):
        for seed, tp in enumerate(hits):
            counts(log, model, tp, 2000, support=10_000, seed=seed)
    result = log.compare("faults")
    assert result.winner is None and "too few seeds (2)" in result.verdict


def test_equal_predictions_tie(log):
    fixed(log, "a", simulated(2))
    fixed(log, "b", simulated(2))
    assert "a ties with b" in log.compare("faults").verdict


def test_one_that_misses_a_floor_cannot_win(log):
    log.plan("faults", min_precision=0.6, amend=WHY)
    counts(log, "noisy", 950, 900)
    assert "no candidate meets" in log.compare("faults").verdict
    counts(log, "careful", 600, 100)
    counts(log, "timid", 300, 50)
    result = log.compare("faults")
    assert names(result)[0] == "noisy" and result.winner == "careful"


def test_floors_are_judged_on_the_mean_over_seeds(log):
    log.plan("faults", min_recall=0.7, amend=WHY)
    counts(log, "m", 690, 100, seed=0)
    counts(log, "m", 720, 100, seed=1)
    assert log.compare("faults").models[0]["floors_met"]


def test_of_two_runs_with_one_seed_the_later_counts(log):
    counts(log, "m", 900, 100, seed=0)
    later = counts(log, "m", 700, 100, seed=0)
    result = log.compare("faults")
    assert result.models[0]["runs"] == [later.id]
    assert "same seed" in result.left_out[0]["reason"]


def test_params_tell_namesakes_apart(log, cli):
    deep = counts(log, "gbm", 800, 100, params={"depth": 8, "rate": 0.1})
    shallow = counts(log, "gbm", 700, 100, params={"depth": 2, "rate": 0.1})
    counts(log, "forest", 600, 100, params={"trees": 50})
    assert names(log.compare("faults")) == ["gbm depth=8", "gbm depth=2", "forest"]
    assert log.compare("faults", "forest", "gbm depth=2").models[0]["runs"] == [shallow.id]
    assert log.compare("faults", deep, shallow.id[:6]).pairs[0]["params"] == {"depth": [8, 2]}
    assert "Did you mean 'forest'?" in cli("compare", "faults", "forrest", expect=2).err


def test_what_is_left_out_can_be_seen_with_the_command_given(log, cli):
    record_verified(log, "old-terms")
    log.plan("faults", beta=1, amend=WHY)
    record_verified(log, "old-set", test_rows=3)
    record_verified(log, "current", test_rows=4)
    log.record("faults", model="daily", validation=simulated(1))
    result = log.compare("faults")
    assert names(result) == ["current"]
    assert {each["models"][0] for each in result.left_out} == {"old-terms", "old-set", "daily"}
    for each in result.left_out:
        shown = cli(*each["see"].split()[1:], "--json").json
        assert [model["model"] for model in shown["models"]] == each["models"]


def test_a_sweep_on_validation_gives_only_the_leaders_pairs(log):
    for depth in range(12):
        log.record("faults", model="gbm", params={"depth": depth}, validation=simulated(1, depth))
    result = log.compare("faults")
    assert (result.split, result.paired) == ("validation", True)
    assert [pair["a"] for pair in result.pairs] == [result.leader] * 11
    assert len(log.compare("faults", names(result)[:10]).pairs) == 45


def test_rows_sorted_by_label_pair_only_under_a_name(log):
    for name, paired in ((None, False), ("march", True)):
        for seed in (0, 1):
            rows = simulated(2, seed, ids=False).sort_values("label", kind="stable")
            fixed(log, f"m{seed}", rows, test_set=name)
        assert log.compare("faults").paired == paired


def test_as_of_gives_what_was_known_then(any_log):
    first = counts(any_log, "a", 700, 100)
    second = counts(any_log, "b", 900, 100)
    any_log.retract(first, reason="A mistake.")
    assert names(any_log.compare("faults", as_of=first.recorded_at)) == ["a"]
    assert names(any_log.compare("faults", as_of=second.recorded_at)) == ["b", "a"]
    assert names(any_log.compare("faults")) == ["b"]
    with pytest.raises(evallog.InputError, match="did not exist yet"):
        any_log.compare("faults", as_of="2001-01-01")


def test_operations_and_the_cheapest(log, cli):
    deployment = {
        "deploy_prevalence": 0.005,
        "events_per_day": 100_000,
        "cost_fn": 10,
        "cost_fp": 8,
    }
    log.plan("faults", amend=WHY, **deployment)
    eager = counts(log, "eager", 900, 500)
    counts(log, "calm", 600, 50)
    hits, misses, false_alarms = 500 * 0.9, 500 * 0.1, 99_500 * 0.01
    expected = {
        "prevalence": 0.005,
        "precision": hits / (hits + false_alarms),
        "alerts_per_day": hits + false_alarms,
        "missed_per_day": misses,
        "cost_per_day": 10 * misses + 8 * false_alarms,
    }
    assert eager.deployment == pytest.approx(expected)
    assert log.compare("faults").models[0]["deployment"] == pytest.approx(expected)
    assert "leader is not the cheapest: eager costs 8,460 a day" in cli("compare", "faults").prose
    assert "1,445 alerts, 50 misses" in cli("show", eager.id, "--full").prose
    log.plan("faults", metric="expected_cost", amend=WHY)
    counts(log, "eager", 900, 500)
    counts(log, "calm", 600, 50)
    assert log.compare("faults").winner == "calm"


def test_groups_where_the_order_reverses(log):
    site = np.where(np.arange(8000) % 5, "north", "south")
    steady = simulated(2, rows=8000, skill=2.4).assign(site=site)
    uneven = simulated(2, 1, rows=8000, skill=3.6).assign(site=site)
    uneven.loc[site == "south", "score"] = np.random.default_rng(0).random(1600) ** 6
    fixed(log, "steady", steady, group_col="site")
    fixed(log, "uneven", uneven, group_col="site")
    result = log.compare("faults")
    (reversal,) = result.reversals
    assert (reversal["a"], reversal["value"], reversal["clear"]) == ("uneven", "south", True)
    collapsed = {(each["candidate"], each["value"], each["metric"]) for each in result.collapses}
    assert collapsed == {("uneven", "south", "precision"), ("uneven", "south", "recall")}


def test_multiclass_and_weighted_runs(log):
    rng = np.random.default_rng(0)
    label, weight = rng.choice(list("abc"), 1500, p=[0.7, 0.2, 0.1]), rng.uniform(1, 4, 1500)
    for model, right in (("good", 0.9), ("poor", 0.6)):
        guess = np.where(rng.random(1500) < right, label, rng.choice(list("abc"), 1500))
        rows = pd.DataFrame({"label": label, "prediction": guess, "w": weight})
        log.record("faults", model=model, test=rows, weight_col="w", threshold_source="fixed")
    result = log.compare("faults")
    assert (result.winner, result.paired) == ("good", True)
    expected = sk.fbeta_score(label, guess, beta=2, average="macro", sample_weight=weight)
    assert result.models[1]["value"] == pytest.approx(expected)


def test_there_is_no_flag_for_another_beta(log, cli):
    log.record("faults", model="m", **COUNTS)
    assert "No such option" in cli("compare", "faults", "--beta", 1, expect=2).err


def test_nothing_to_compare(log):
    log.plan("empty", beta=1, rationale=REASON)
    with pytest.raises(evallog.InputError, match="has no runs"):
        log.compare("empty")


def test_one_run_has_one_interval_in_show_and_in_compare(log):
    runs = {model: record_verified(log, model) for model in ("gbm", "forest")}
    ranked = {row["model"]: row["interval"] for row in log.compare("faults").models}
    assert ranked == {model: log.show(run.id).intervals["fbeta"] for model, run in runs.items()}
