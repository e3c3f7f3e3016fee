"""What a verdict blames when it is too close to call: too few positives, or too few seeds."""

from helpers import record_counts


def counts(log, model, tp=150, fp=100, support=200, total=1000, **more):
    return record_counts(log, model, tp, fp, support, total, **more)


def test_seeds_are_not_blamed_where_more_would_not_help(log):
    for model, hits in (("a", (14, 24, 33)), ("b", (13, 23, 32))):
        for seed, tp in enumerate(hits):
            counts(log, model, tp, 10, support=34, seed=seed)
    result = log.compare("faults")
    assert result.cause == "positives" and "too few positives (34)" in result.verdict
    assert log.report("faults", "report.md").to_dict()["verdict"] == result.verdict


def test_seeds_are_blamed_where_the_rows_alone_would_decide(log):
    size = {"support": 1000, "total": 50_000}
    for model, hits in (("a", (780, 800, 820)), ("b", (735, 755, 775))):
        for seed, tp in enumerate(hits):
            counts(log, model, tp, seed=seed, **size)
    result = log.compare("faults")
    assert result.cause == "seeds" and "too few seeds (3)" in result.verdict
