"""Reads tables that live in Spark, DuckDB or Polars, also when they are past the row limit."""
