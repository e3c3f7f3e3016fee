"""The only SQL: the chained log, the tables derived from it, and kept predictions."""
