"""Reads back which rows a sample drew, and weighs those of them that came back with a label."""

import base64
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from evallog.basics.wording import counted, quoted
from evallog.datasets.predictions import Floats, Mask, Predictions
from evallog.entries.events import Sample
from evallog.errors import InputError
from evallog.metrics.strata import Places

_STORED_PLACE = "<u4"


def packed_places(places: Places) -> str:
    """Encode the positions of the rows that were drawn for labelling as base64 text for the log."""
    return base64.b64encode(places.astype(_STORED_PLACE).tobytes()).decode()


def drawn_by_stratum(samples: Sequence[Sample]) -> list[Places]:
    """Return, for each stratum of a test set, the positions of all rows drawn so far for
    labelling.
    """
    return [
        np.concatenate(
            [np.frombuffer(base64.b64decode(part.added), _STORED_PLACE) for part in draws]
        ).astype(np.intp)
        for draws in zip(*(sample.strata for sample in samples), strict=True)
    ]


class Weighed(NamedTuple):
    """The drawn rows that have a label, and how many rows of the whole set each stands for."""

    # In rising order, among the submitted rows.
    places: Places
    weights: Floats
    # The number of drawn rows without a label.
    missing: int

    def apply(self, labelled: Predictions) -> Predictions:
        """Return a sample's labelled rows with sampling weights, multiplied by any weights they
        had.
        """
        if (self.weights == 1).all():
            # Every row of the set was drawn, so nothing is estimated.
            return labelled
        weights = self.weights if labelled.weights is None else self.weights * labelled.weights
        return replace(labelled, weights=weights, sampled=True)


def weigh(samples: Sequence[Sample], has_label: Mask) -> Weighed:
    """Compute a sampling weight for each row that was drawn for labelling and has a label.

    The weight is the number of rows in the row's stratum, divided by the number of labelled rows
    drawn from that stratum. A drawn row without a label is thus taken to be like the labelled rows
    of its stratum. `has_label` says which of the submitted rows have a label.
    """
    weights, missing = np.zeros(len(has_label)), 0
    for stratum, drawn in zip(samples[-1].strata, drawn_by_stratum(samples), strict=True):
        labelled = drawn[has_label[drawn]]
        missing += len(drawn) - len(labelled)
        if len(labelled):
            weights[labelled] = stratum.rows / len(labelled)
        elif stratum.labels < stratum.rows:
            raise InputError(
                f"None of the {counted(stratum.labels, 'row')} drawn from the stratum "
                f"{quoted(stratum.name)} has a label, so nothing is known of its "
                f"{stratum.rows:,} rows. Nothing was revealed. Label more of the drawn rows, in "
                "the order of their file, or draw more with `evallog sample`."
            )
    places = np.flatnonzero(weights)
    return Weighed(places, weights[places], missing)
