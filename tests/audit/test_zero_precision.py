"""The noise that the audit allows for in an average precision of 0."""

from dataclasses import replace
from types import SimpleNamespace

from helpers import record_verified

from evallog.audit.experiment_rules import _noise


def test_an_average_precision_of_zero_is_not_taken_for_a_half(log):
    run_id = record_verified(log).id
    with log._database.read() as reader:
        run = reader.run(run_id)

    def noise(value):
        altered = replace(run, metrics={**run.metrics, "average_precision": value})
        return _noise(SimpleNamespace(runs=[altered]), "average_precision")

    assert noise(0.0) == 0 < noise(0.5)
