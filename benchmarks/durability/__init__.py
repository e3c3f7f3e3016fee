"""Races, kills and faults on both databases: `python -m benchmarks.durability`."""
