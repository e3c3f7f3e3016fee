"""The short cuts that a large sweep takes, against the long way or brute force."""

import base64
import gc

import numpy as np
import pytest
from helpers import record_counts, simulated
from scipy import optimize, stats
from sklearn.metrics import fbeta_score

from benchmarks.workloads import PLAN, sweep, sweep_point
from evallog.comparison import resampling
from evallog.datasets.profiles import ScoreProfiles
from evallog.datasets.sketch_index import SketchIndex
from evallog.datasets.sketches import HASH_BYTES, PROFILE_KEY
from evallog.entries.events import DataSet
from evallog.errors import InputError
from evallog.metrics import draws
from evallog.metrics.draws import MOST_NOISE_SOURCES, PatternDraws


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("patterns", [300, 6_000])
def test_runs_drawn_together_have_their_own_means_and_covariances(classes, patterns, monkeypatch):
    monkeypatch.setattr(draws, "_MOST_VALUES", classes * 4_000 * 2)
    rng = np.random.default_rng(0)
    true, weights = rng.integers(classes, size=patterns), rng.integers(1, 4, patterns) * 1.0
    wrong = rng.random((5, patterns)) < [[0.1], [0.3], [0.0], [1.0], [0.5]]
    decisions = (true + wrong) % classes
    table = PatternDraws(true, weights, weights, classes, 4_000, rng)
    tallies = list(table.tallies(decisions))
    for said, tally in zip(decisions, tallies, strict=True):
        for part, of, chosen in zip(
            tally.parts, (true, true, said), (said == true, said != true, said != true), strict=True
        ):
            expected = np.bincount(of[chosen], weights[chosen], classes)
            assert part.mean(0) == pytest.approx(expected, rel=0.02, abs=0)
            assert part.var(0) == pytest.approx(expected, rel=0.15, abs=0)
    apart = weights[(true == 0) & (wrong[0] != wrong[1])].sum()
    assert (tallies[0].hits - tallies[1].hits)[:, 0].var() == pytest.approx(apart, rel=0.15)


def test_candidates_far_down_get_the_same_answers_from_fewer_draws(log, monkeypatch):
    log.plan("speed", **PLAN)
    sweep(log, range(60))
    whole = log.compare("speed")
    monkeypatch.setattr(resampling, "_FULLY_DRAWN", 2)
    short = log.compare("speed")
    assert (short.winner, short.leader) == (whole.winner, whole.leader)
    assert sum(each["p_best"] for each in short.models) == pytest.approx(1)
    assert short.selection["corrected"] == pytest.approx(whole.selection["corrected"], abs=0.002)
    for ours, theirs in zip(short.models + short.pairs, whole.models + whole.pairs, strict=True):
        assert ours["interval"] == pytest.approx(theirs["interval"], abs=0.008)
        assert ours.get("p_best") == pytest.approx(theirs.get("p_best"), abs=0.05)


def test_an_interval_from_counts_is_jeffreys(log):
    log.plan("recall", metric="balanced_accuracy", rationale=PLAN["rationale"])
    log.record("recall", model="m", tp=7, fn=3, fp=0, tn=10**9, threshold_source="external")
    expected = (stats.beta(7.5, 3.5).ppf([0.025, 0.975]) + 1) / 2
    assert log.compare("recall").models[0]["interval"] == pytest.approx(expected, abs=0.01)


def test_crossovers_and_other_betas_of_single_runs(log):
    log.plan("speed", **PLAN)
    sweep(log, range(8))
    compared = log.compare("speed")
    counts = {e["candidate"]: sweep_point(e["params"]["trial"])[1] for e in compared.models}

    def fbeta(name, beta):
        weights = list(counts[name].values())
        return fbeta_score([1, 0, 1, 0], [1, 1, 0, 0], beta=beta, sample_weight=weights)

    for each in compared.models:
        assert each["by_beta"]["0.5"] == pytest.approx(fbeta(each["candidate"], 0.5))
    for pair in compared.pairs[:12]:

        def gap(beta, pair=pair):
            return fbeta(pair["a"], beta) - fbeta(pair["b"], beta)

        crosses = gap(1e-3) * gap(1e3) < 0
        expected = optimize.brentq(gap, 1e-3, 1e3, xtol=1e-7) if crosses else 0
        assert (pair["crossover_beta"] or 0) == pytest.approx(expected, rel=1e-5)
    assert {pair["crossover_beta"] is None for pair in compared.pairs[:12]} == {True, False}


def test_no_interval_of_a_rate_reaches_past_the_audits_short_cut():
    for rows in (1, 2, 5, 30, 1000):
        hits = np.arange(rows + 1)
        ends = stats.beta(hits + 0.5, rows - hits + 0.5).ppf([[0.01], [0.99]])
        assert (np.abs(ends - hits / rows) * rows**0.5 < 1.5).all()


def test_a_report_ranks_as_compare_does_after_its_audit_has(log):
    for at in range(12):
        splits = {"validation": simulated(1, at, 600), "test": simulated(2, at, 600)}
        log.record("faults", model=f"m{at}", **splits)
    assert "test-reuse" in {each["rule"] for each in log.audit().findings}
    assert log.report("faults", "report.md").verdict == log.compare("faults").verdict


def test_the_audit_of_a_large_sweep_leaves_the_leaders_luck_to_compare(log, cli, monkeypatch):
    monkeypatch.setattr("evallog.audit.experiment_rules._MOST_RUNS_RESAMPLED", 11)
    for depth in range(12):
        record_counts(log, "gbm", 700 + depth, 300, params={"depth": depth})
    (finding,) = (found for found in log.audit().findings if found["rule"] == "test-reuse")
    assert "`evallog compare` corrects the leader's value" in finding["detail"]
    compared = log.compare("faults")
    assert f"{compared.selection['corrected']:.3f}" in cli("compare", "faults").out


@pytest.mark.parametrize("patterns", [60, MOST_NOISE_SOURCES + 1])
def test_many_runs_at_once_get_the_draws_that_each_gets_alone(patterns):
    rng = np.random.default_rng(0)
    true, weights = (rng.random(patterns) < 0.2).astype(np.intp), rng.uniform(1, 9, patterns)
    decisions = [np.zeros_like(true), true, *(rng.integers(0, 2, (48, patterns)))]
    drawn = PatternDraws(true, weights, weights, 2, 600, rng)
    together = list(drawn.tallies(decisions))
    for predicted, tally in zip(decisions, together, strict=True):
        (alone,) = drawn.tallies([predicted])
        np.testing.assert_allclose(tally.parts, alone.parts, rtol=1e-5)
    assert not together[0].hits[:, 1].any()


def test_the_short_cut_for_plain_counts_misses_no_collapsed_group(log, monkeypatch):
    runs = []
    for seed in range(8):
        test = simulated(2, seed).assign(site=np.arange(2000) % 5)
        test.loc[test.site == 0, "score"] *= 1 - seed / 10
        about = {"threshold": 0.5, "threshold_source": "fixed", "group_col": "site"}
        runs.append(log.record("faults", model=f"m{seed}", test=test, **about).id)
    quick = found_collapses(log)
    monkeypatch.setattr("evallog.comparison.groups._may_have_collapsed", lambda *_: True)
    assert quick == found_collapses(log)
    assert 0 < len(quick) < len(runs)


def found_collapses(log):
    return [finding for finding in log.audit().findings if finding["rule"] == "group-collapse"]


def test_a_first_look_at_profiles_misses_no_close_pair():
    rng = np.random.default_rng(0)
    scores = np.sort(rng.random(32)) + rng.normal(size=(60, 32)) * rng.choice([1e-4, 0.01], (60, 1))
    stored = (base64.b64encode(row.astype("<f8").tobytes()).decode() for row in scores)
    profiles = ScoreProfiles([DataSet("set", sketches={PROFILE_KEY: text}) for text in stored])
    scaled = (scores - scores.min(1, keepdims=True)) / np.ptp(scores, axis=1, keepdims=True)
    close_pairs = 0
    for place in range(1, 60):
        expected = np.abs(scaled[:place] - scaled[place]).max(1)
        found, close = profiles.distances_to_earlier(place, exact_up_to=2e-3), expected <= 2e-3
        assert found[close] == pytest.approx(expected[close])
        assert (found[~close] > 2e-3).all()
        close_pairs += close.sum()
    assert 100 < close_pairs < 1_000


def test_the_index_of_sketches_finds_every_sketch_with_a_hash_in_common():
    rng = np.random.default_rng(0)
    sets = [set(rng.choice(4_000, 12, replace=False).tolist()) for _ in range(50)]
    sketches = [
        base64.b64encode(b"".join(n.to_bytes(HASH_BYTES) for n in sorted(hashes))).decode()
        for hashes in sets
    ]
    assert 0 < sum(sum(bool(own & other) for other in sets[:40]) == 1 for own in sets[:40]) < 40
    index = SketchIndex(sketches[:40])
    for hashes, sketch in zip(sets, sketches, strict=True):
        assert index.near(sketch) == [sketches[at] for at in range(40) if hashes & sets[at]]


@pytest.mark.parametrize("first_threshold", [0, 700, 10**6])
def test_reading_leaves_the_programs_garbage_collector_as_it_was(log, first_threshold):
    before = gc.get_threshold()
    gc.set_threshold(first_threshold, *before[1:])
    try:
        log.audit()
        with pytest.raises(InputError):
            log.compare("unknown")
        assert gc.get_threshold() == (first_threshold, *before[1:])
    finally:
        gc.set_threshold(*before)


def test_tied_candidates_each_get_the_interval_that_show_gives(log):
    log.plan("speed", **PLAN)
    # All have the same F-beta, and only the first two have the same counts.
    for name, (tp, fn, fp) in {"a": (40, 20, 20), "b": (40, 20, 20), "c": (38, 22, 7)}.items():
        counts = {"tp": tp, "fn": fn, "fp": fp, "tn": 900 - fp}
        log.record("speed", model=name, test_set="t", threshold_source="external", **counts)
    models = log.compare("speed").models
    assert len({round(model["value"], 12) for model in models}) == 1
    for model in models:
        assert model["interval"] == log.show(model["runs"][0]).intervals["fbeta"]
    assert len({tuple(model["interval"]) for model in models}) == 2
