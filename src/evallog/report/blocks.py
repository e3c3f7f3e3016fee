"""The former home of `evallog.basics.blocks`, from which new code imports these names."""

from evallog.basics.blocks import (
    Block,
    Facts,
    Grid,
    Heading,
    Text,
)

__all__ = ["Block", "Facts", "Grid", "Heading", "Text"]
