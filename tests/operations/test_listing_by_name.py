"""A list's F2 by its name, its hints about names that no run has, and its total."""

import pytest
from helpers import REASON, record_counts

from evallog.store import listing
from evallog.store.listing import Listing, count_runs


def test_f2_filters_and_sorts_only_the_runs_whose_beta_is_2(any_log):
    any_log.plan("even", beta=1, rationale=REASON)
    any_log.plan("root", beta=2**0.5, rationale=REASON)
    record_counts(any_log, "good", 800, 100)
    record_counts(any_log, "poor", 500, 100)
    record_counts(any_log, "even", 990, 10, experiment="even")
    record_counts(any_log, "root", 700, 10, experiment="root")

    def models(**options):
        return [run["model"] for run in any_log.run_rows(**options)]

    assert models(where="F2>=0.7") == ["good"] and models(where="F1.41421>0") == ["root"]
    assert models(sort="F2")[:2] == ["good", "poor"] and models(sort="-f2")[:2] == ["poor", "good"]
    assert models(sort="F2")[2:] == ["even", "root"]
    # Every run has an F1, whatever its β.
    assert models(where="F1>=0.7", sort="F1") == ["even", "good", "root"]


@pytest.mark.parametrize(
    ("options", "hint"),
    [
        (["--where", "params.dpeth=3"], "No run has the param 'dpeth'. Did you mean 'depth'?"),
        (["faults", "--sort", "-params.x"], "No run has the param 'x'. The params are 'depth'."),
        (["--where", "tags.team=a"], "No run has the tag 'team'."),
        (["--sort", "F3"], "No run has an F3: each has only the F-score of its plan, here F2."),
        (["--model", "gbn"], "There is no model 'gbn' in the log. Did you mean 'gbm'?"),
        (["--where", "params.depth=9", "--sort", "F2"], ""),
    ],
)
def test_a_name_that_no_run_has_gets_a_hint(log, cli, options, hint):
    record_counts(log, "gbm", 800, 100, params={"depth": 3})
    said = " ".join(cli("list", *options).err.split())
    assert said.endswith(hint) and bool(said) == bool(hint)


def test_the_total_is_the_length_of_the_list(any_log):
    runs = [
        record_counts(any_log, f"m{at}", 700 + at, 100, split=("test", "validation")[at % 2])
        for at in range(5)
    ]
    any_log.retract(runs[0], reason=REASON)
    then = {"as_of": runs[2].recorded_at}
    for options in ({}, then, {"retracted": True}, {"where": "tp>701"}, {"model": "m0"}):
        splits = [run["split"] for run in any_log.run_rows(**options)]
        with any_log._database.read() as reader:
            counts = count_runs(reader, Listing(**options))
        assert counts == {split: splits.count(split) for split in splits}


@pytest.mark.parametrize("sort", ["recall", "-recall", "savings"])
def test_the_top_of_a_long_list_is_the_start_of_the_whole_list(any_log, monkeypatch, sort):
    monkeypatch.setattr(listing, "_RUNS_THAT_SET_THE_BAR", 5)
    any_log.plan("costly", beta=2, rationale=REASON, cost_fn=5, cost_fp=1)
    runs = [
        record_counts(any_log, f"m{at}", tp, 100, experiment=("costly", "faults")[at % 3 == 1])
        for at, tp in enumerate([900, 100, 500, 700, 500, 300, 500, 990, 980, 20, 10, 500])
    ]
    for withdrawn in runs[7:11]:
        any_log.retract(withdrawn, reason=REASON)
    for options in ({}, {"retracted": True}, {"as_of": runs[6].recorded_at}):
        whole = any_log.run_rows(sort=sort, **options)
        for limit in (1, 2, 4, 6):
            assert any_log.run_rows(sort=sort, limit=limit, **options) == whole[:limit]
