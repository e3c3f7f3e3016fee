"""Works out classification metrics, curves and intervals from arrays, without any I/O.

A value that is undefined, such as precision without any alerts, is NaN.
"""
