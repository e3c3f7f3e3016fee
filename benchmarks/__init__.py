"""Seeded simulations and measurements. Run one with `python -m benchmarks.NAME`."""
