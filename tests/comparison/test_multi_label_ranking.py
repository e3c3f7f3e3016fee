"""Rankings of multi-label models, held against scikit-learn and a plain bootstrap of the rows."""

import numpy as np
import pandas as pd
import pytest
from label_helpers import LABELS, plan_tags, record_tags, thresholds, wide
from sklearn import metrics

from evallog.errors import InputError

NAMES = list(LABELS)
STATED = {"threshold": 0.4, "threshold_source": "external"}


def stated(log, model, rows, **more):
    return log.record("tags", model=model, test=rows, **STATED, **more)


def matrices(frame, cuts=0.4):
    return frame[NAMES].to_numpy(), frame[[f"{name}_score" for name in NAMES]].to_numpy() >= cuts


def f2(frame, cuts=0.4, average="macro", weights=None):
    true, predicted = matrices(frame, cuts)
    return metrics.fbeta_score(true, predicted, beta=2, average=average, sample_weight=weights)


def bootstrap(frames, units=None, micro=False):
    """Each frame's F2 on the same 2,000 resamples of the rows, or of the given units."""
    units = np.arange(len(frames[0])) if units is None else units
    size = units.max() + 1
    times = np.random.default_rng(0).multinomial(size, np.full(size, 1 / size), 2000)[:, units]
    drawn = []
    for frame in frames:
        true, predicted = matrices(frame)
        sums = [times @ cells.astype(float) for cells in (true & predicted, true, predicted)]
        hits, positives, alerts = (part.sum(1, keepdims=True) if micro else part for part in sums)
        drawn.append((5 * hits / (4 * positives + alerts)).mean(1))
    return drawn


def assert_close(ends, draws, tolerance=0.2):
    expected = np.quantile(draws, [0.025, 0.975])
    assert ends == pytest.approx(expected, abs=tolerance * np.ptp(expected))


def width(ends):
    return ends[1] - ends[0]


@pytest.fixture
def tags(log):
    plan_tags(log)
    return log


def test_models_rank_by_the_macro_score_with_the_interval_that_show_gives(tags):
    runs = {name: record_tags(tags, name, seed) for seed, name in enumerate(["a", "b"])}
    result = tags.compare("tags")
    assert result.labels == 3 and result.paired
    assert result.models[0]["value"] > result.models[1]["value"]
    for seed, (name, run) in enumerate(runs.items()):
        [model] = [model for model in result.models if model["model"] == name]
        rows, cuts = wide(2, seed), [thresholds(run)[label] for label in NAMES]
        assert model["value"] == pytest.approx(f2(rows, cuts))
        assert model["micro"] == pytest.approx(f2(rows, cuts, "micro"))
        assert list(model["by_label"].values()) == pytest.approx(f2(rows, cuts, None))
        assert model["by_beta"]["1"] == pytest.approx(
            metrics.f1_score(*matrices(rows, cuts), average="macro")
        )
        assert model["interval"] == tags.show(run).intervals["fbeta"]


def test_the_intervals_and_the_gap_match_a_bootstrap_of_the_rows(tags):
    frames = [wide(2, 0, 1500, skill=2.8), wide(2, 1, 1500)]
    run, _ = stated(tags, "a", frames[0]), stated(tags, "b", frames[1])
    first, second = bootstrap(frames)
    assert_close(run.intervals["fbeta"], first, 0.1)
    assert_close(run.micro_intervals["fbeta"], bootstrap(frames, micro=True)[0], 0.1)
    [pair] = tags.compare("tags").pairs
    assert pair["difference"] == pytest.approx(f2(frames[0]) - f2(frames[1]))
    assert_close(pair["interval"], first - second)


def test_copies_of_one_label_are_no_surer_than_that_label(tags):
    rows = wide(2, rows=1000)
    for name in NAMES:
        rows[[name, f"{name}_score"]] = rows[["scam", "scam_score"]]
    run = stated(tags, "a", rows)
    assert_close(run.intervals["fbeta"], bootstrap([rows])[0])
    assert width(run.intervals["fbeta"]) >= width(run.by_label["scam"]["intervals"]["fbeta"])


def test_counted_rows_have_the_intervals_of_the_rows_written_out(tags):
    rows = wide(2, rows=5000).drop(columns="id").round()
    counted = rows.groupby(list(rows)).size().rename("n").reset_index()
    assert counted["n"].max() > 1024 > counted["n"].min()
    written_out, run = stated(tags, "a", rows), stated(tags, "b", counted, count_col="n")
    for name in ("intervals", "micro_intervals"):
        expected = getattr(written_out, name)["fbeta"]
        assert getattr(run, name)["fbeta"] == pytest.approx(expected, abs=0.06 * width(expected))


def test_clusters_named_by_one_run_widen_the_gap_for_both(tags):
    frames = [wide(2, seed, 400, skill=2.8 - 0.3 * seed) for seed in (0, 1)]
    frames = [pd.concat([rows] * 4).assign(user=np.tile(range(400), 4)) for rows in frames]
    frames = [rows.assign(id=[f"r{row}" for row in range(1600)]) for rows in frames]
    stated(tags, "a", frames[0], cluster_col="user")
    stated(tags, "b", frames[1].drop(columns="user"))
    result = tags.compare("tags")
    first, second = bootstrap(frames, frames[0]["user"].to_numpy())
    assert_close(result.pairs[0]["interval"], first - second, 0.25)
    assert_close(result.models[1]["interval"], second)


def test_weights_and_unassessed_cells_enter_the_ranking(tags):
    weights, values = np.resize([1.0, 3.0, 0.5], 600), []
    for seed in (0, 1):
        rows = wide(2, seed).assign(w=weights)
        by_label = f2(rows, average=None, weights=weights)
        by_label[1] = f2(rows[100:], average=None, weights=weights[100:])[1]
        values.append(by_label.mean())
        rows["spam"] = rows["spam"].where(rows.index >= 100)
        stated(tags, f"m{seed}", rows, weight_col="w")
    result = tags.compare("tags")
    assert [model["value"] for model in result.models] == pytest.approx(sorted(values)[::-1])
    low, high = result.pairs[0]["interval"]
    assert result.paired and low < abs(values[0] - values[1]) < high
    assert tags.compare("tags", shared_rows=True).pairs == result.pairs


def test_seeds_are_averaged_and_add_their_noise(tags):
    frames = [wide(2, seed, skill=skill) for seed, skill in enumerate([2, 2.5, 3])]
    runs = [stated(tags, "a", rows, seed=seed) for seed, rows in enumerate(frames)]
    [model] = tags.compare("tags").models
    by_seed = [f2(rows, average=None) for rows in frames]
    assert list(model["by_label"].values()) == pytest.approx(np.mean(by_seed, axis=0))
    assert width(model["interval"]) > 2 * width(runs[1].intervals["fbeta"])


def test_folds_are_paired_at_their_own_thresholds(tags):
    runs = [
        tags.record("tags", model=f"m{seed}", validation=rows, fold_col="fold")
        for seed in (0, 1)
        for rows in [wide(1, seed).assign(fold=np.resize([0, 1, 2], 600))]
    ]
    result = tags.compare("tags")
    assert result.cross_validated and result.paired
    assert sorted(model["interval"] for model in result.models) == sorted(
        run.intervals["fbeta"] for run in runs
    )
    assert width(result.pairs[0]["interval"]) < 1.41 * width(runs[0].intervals["fbeta"])


def specialists(log):
    """Model a is better overall, and b is far better on spam."""
    first, second = wide(2, 0, 1500, skill=3.2), wide(2, 1, 1500, skill=1.5)
    first["spam_score"], second["spam_score"] = second["spam_score"], first["spam_score"].copy()
    stated(log, "a", first), stated(log, "b", second)
    return first, second


def test_a_label_on_which_the_order_reverses_is_shown(tags, cli):
    first, second = specialists(tags)
    [found] = cli("compare", "tags", "--json").json["label_reversals"]
    values = [pytest.approx(f2(rows, average=None)[1]) for rows in (first, second)]
    assert list(found.values()) == ["a", "b", "spam", *values]
    text = cli("compare", "tags").out
    assert "ranked by macro F2" in text and "order reverses on label" in text
    assert "(micro average)" in cli("compare", "tags", "--full").out


def test_pruned_runs_rank_unpaired_and_keep_their_reversals(tags):
    specialists(tags)
    before = tags.compare("tags")
    tags.prune("tags")
    after = tags.compare("tags")
    assert not after.paired and after.label_reversals == before.label_reversals
    assert [row["interval"] for row in after.models] == [row["interval"] for row in before.models]
    assert width(after.pairs[0]["interval"]) > 0.9 * width(before.pairs[0]["interval"])


def test_many_labels_give_no_reversal_by_luck_and_fit_the_screen(tags, cli):
    labels = {f"tag{number}": 0.1 for number in range(24)}
    for seed in (0, 1):
        stated(tags, f"m{seed}", wide(2, seed, 300, labels))
    result = tags.compare("tags")
    first, second = (model["by_label"] for model in result.models)
    assert sum(second[label] > first[label] for label in labels) > 5
    assert result.label_reversals == []
    assert len(cli("compare", "tags").out.splitlines()) <= 40


def test_a_model_that_misses_one_labels_floor_cannot_lead(tags, cli):
    tags.plan("tags", for_label="spam", min_recall=0.8)
    specialists(tags)
    result = tags.compare("tags")
    assert result.leader == "b" and result.models[0]["missed_by_label"] == {"spam": ["min_recall"]}
    text = " ".join(cli("compare", "tags").out.split())
    assert "MISSED" in text and "is missed by a on 'spam'" in text


def test_a_label_without_positives_is_named_and_left_out(tags):
    frames = [wide(2, seed).assign(threat=0) for seed in (0, 1)]
    stated(tags, "a", frames[0]), stated(tags, "b", frames[1])
    result = tags.compare("tags")
    best = max(f2(rows, average=None)[:2].mean() for rows in frames)
    assert result.models[0]["value"] == pytest.approx(best)
    assert result.models[0]["by_label"]["threat"] is None
    assert any("no positives here: 'threat'" in note for note in result.notes)


def test_a_labels_own_beta_enters_the_ranking(tags):
    tags.plan("tags", for_label="threat", beta=4, rationale="A missed threat may cost a life.")
    rows = wide(2)
    stated(tags, "a", rows)
    own = metrics.fbeta_score(*matrices(rows), beta=4, average=None)[2]
    expected = np.mean([*f2(rows, average=None)[:2], own])
    assert tags.compare("tags").models[0]["value"] == pytest.approx(expected)


@pytest.mark.parametrize("named", [{}, {"test_set": "may"}])
def test_runs_with_other_labels_do_not_rank_together(tags, named):
    stated(tags, "a", wide(2), **named)
    stated(tags, "b", wide(2, 1).drop(columns=["threat", "threat_score"]), **named)
    for how in ({}, {"shared_rows": True}):
        result = tags.compare("tags", **how)
        assert [model["model"] for model in result.models] == ["b"]
        assert "other labels" in result.left_out[0]["reason"]


def test_shared_rows_measure_every_model_on_the_part(tags):
    whole, part = wide(2, 0, 900), wide(2, 1, 900)[:500]
    stated(tags, "a", whole), stated(tags, "b", part)
    result = tags.compare("tags", shared_rows=True)
    values = {model["model"]: model["value"] for model in result.models}
    assert values == pytest.approx({"a": f2(whole[:500]), "b": f2(part)})
    first, second = bootstrap([whole[:500], part])
    assert_close(result.pairs[0]["interval"], np.sign(values["a"] - values["b"]) * (first - second))


def test_across_pools_each_labels_counts(tags):
    frames = {
        model: [wide(month, seed, 300, skill=3.2 - seed) for month in (2, 3, 4)]
        for seed, model in enumerate("ab")
    }
    for model, months in frames.items():
        for rows in months:
            stated(tags, model, rows)
    result = tags.compare("tags", across=True)
    assert len(result.sets) == 3 and result.labels == 3
    for model in result.models:
        assert model["value"] == pytest.approx(f2(pd.concat(frames[model["model"]])))
        assert model["interval"][0] < model["value"] < model["interval"][1]
    for model in frames:
        stated(tags, model, wide(5, ord(model)).drop(columns=["threat", "threat_score"]))
    with pytest.raises(InputError, match="different labels"):
        tags.compare("tags", across=True)
    named = [row["test_set"] for row in result.sets]
    assert tags.compare("tags", across=True, test_set=named).pairs == result.pairs


def test_groups_reverse_by_their_macro_score_and_collapse_by_label(tags):
    site = np.resize(["east", "west", "west", "west"], 2000)
    first, second = wide(2, 0, 2000, skill=3.5).assign(site=site), wide(2, 1, 2000, skill=2.2)
    first.loc[site == "east", ["scam_score", "spam_score"]] /= 10
    run = stated(tags, "a", first, group_col="site")
    stated(tags, "b", second.assign(site=site), group_col="site")
    result = tags.compare("tags")
    [swap] = result.reversals
    assert swap["clear"] and swap["a_value"] == pytest.approx(f2(first[site == "east"]))
    assert {found["label"] for found in result.collapses} == {"scam", "spam"}
    [finding] = [found for found in tags.show(run).findings if found["rule"] == "group-collapse"]
    assert finding["labels"] == ["scam", "spam"]
