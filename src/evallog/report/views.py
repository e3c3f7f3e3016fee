"""The former home of `evallog.results.views.tables`, from which new code imports these names."""

from evallog.results.views.tables import (
    alias_blocks,
    alias_table,
    history_blocks,
    list_blocks,
    table_blocks,
)

__all__ = ["alias_blocks", "alias_table", "history_blocks", "list_blocks", "table_blocks"]
