"""The former home of `evallog.basics.render`, from which new code imports these names."""

from evallog.basics.render import (
    csv_text,
    flattened,
    markdown,
)

__all__ = ["csv_text", "flattened", "markdown"]
