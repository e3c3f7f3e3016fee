"""Metrics, curves and intervals: numpy in, numpy out, no I/O. An undefined value is NaN."""
