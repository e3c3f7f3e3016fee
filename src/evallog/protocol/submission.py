"""One request to record, checked as far as it can be without reading a file or the log."""

import os
from dataclasses import dataclass, field, replace
from typing import Any, Self

from evallog import values
from evallog.errors import InputError
from evallog.inputs.options import passed_on
from evallog.protocol.refusals import Attempt
from evallog.protocol.reported import COUNTS, RATES
from evallog.records import SOURCES, SPLITS, Json
from evallog.wording import flag, listed

_SOURCE_HELP = (
    "Say where the threshold came from with --threshold-source: validation, fixed (a default, "
    "chosen without data) or external (training data, production or a vendor)."
)


@dataclass(frozen=True, eq=False)
class Submission:
    experiment: str
    model: str
    # By role: validation, test, or predictions for a table that holds both.
    files: Json = field(default_factory=dict)
    file_options: Json = field(default_factory=dict)
    # The counts or the rates, by name.
    numbers: Json = field(default_factory=dict)
    split: str | None = None
    threshold: float | None = None
    source: str | None = None
    threshold_from: str | None = None
    test_set: str | None = None
    seed: int | None = None
    params: Json = field(default_factory=dict)
    tags: Json = field(default_factory=dict)
    note: str | None = None
    # Set by the importers: `source`, `key`, and the original `at` and `by`.
    origin: Json | None = None

    def cleaned(self) -> Self:
        """With every single value checked, and in the form in which it is kept."""

        def optional(value: Any, check: Any, *arguments: Any) -> Any:
            return None if value is None else check(value, *arguments)

        sources = (*SOURCES, "unknown") if self.origin else SOURCES
        return replace(
            self,
            experiment=values.name(self.experiment, "The experiment's name"),
            model=values.name(self.model, "--model"),
            files={role: each for role, each in self.files.items() if each is not None},
            numbers={name: each for name, each in self.numbers.items() if each is not None},
            split=optional(self.split, values.choice, "--split", SPLITS),
            threshold=optional(self.threshold, _threshold),
            source=optional(self.source, values.choice, "--threshold-source", sources),
            threshold_from=optional(self.threshold_from, values.filled, "--threshold-from"),
            test_set=optional(self.test_set, values.name, "--test-set"),
            seed=optional(self.seed, values.whole, "--seed", -(2**63), 2**63 - 1),
            params=values.settings(self.params, "param"),
            tags=values.settings(self.tags, "tag"),
            note=optional(self.note, values.text, "--note"),
        )

    @property
    def attempt(self) -> Attempt:
        test = self.files.get("test")
        path = os.fspath(test) if isinstance(test, str | os.PathLike) else "TEST_FILE"
        return Attempt(self.experiment, self.model, path, passed_on(self.file_options))

    @property
    def basis(self) -> str:
        """counts, rates or files; an error unless just one of them is given, and whole."""
        ways = {"counts": COUNTS, "rates": RATES}
        given = [way for way, names in ways.items() if self.numbers.keys() & set(names)]
        given += ["files"] if self.files else []
        if len(given) != 1:
            raise InputError(
                f"{f'Both {listed(given)} are given' if given else 'There is nothing to record'}. "
                "Give one of: --validation and --test files; --tp --fp --fn --tn; or --precision "
                "--recall --support --prevalence."
            )
        if lacking := [flag(name) for name in ways.get(given[0], ()) if name not in self.numbers]:
            raise InputError(f"A run from {given[0]} also needs {listed(lacking)}.")
        return given[0]

    def check_way(self) -> None:
        if self.basis != "files":
            used = [name for name, value in self.file_options.items() if _is_set(value)]
            if extra := used or (["threshold_from"] if self.threshold_from else []):
                raise InputError(f"{flag(extra[0])} needs prediction files, not {self.basis}.")
            self.require_source()
            return
        both = "predictions" in self.files
        if both and len(self.files) > 1:
            raise InputError("--predictions holds both splits; leave out --validation and --test.")
        if not both and self.file_options.get("split_col") is not None:
            raise InputError("--split-col goes with --predictions FILE.")
        implied = "validation" if self.files.keys() == {"validation"} else "test"
        if self.split not in (None, implied):
            raise InputError(
                f"--split is for counts and rates; these files make a {implied} run. For a "
                "validation run give --validation alone."
            )
        if self.threshold_from is not None:
            if "validation" in self.files or self.threshold is not None or self.source is not None:
                raise InputError(
                    "--threshold-from goes with --test alone: the threshold, its source and the "
                    "validation rows all come from that run."
                )
        elif self.threshold is not None and self.files.keys() == {"test"}:
            self.require_source()

    def require_source(self) -> str:
        if self.source is None:
            raise InputError(_SOURCE_HELP)
        return self.source


def _is_set(value: Any) -> bool:
    return (
        value is not None
        and value is not False
        and not (isinstance(value, list | dict) and not value)
    )


def _threshold(value: Any) -> float:
    # A float32 prints fewer digits than it has, and it is the exact value that scores equal.
    return values.number(
        value.item() if getattr(value, "shape", None) == () else value, "--threshold"
    )
