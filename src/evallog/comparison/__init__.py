"""Compares models: rankings, differences between runs, and forecasts for use in service.

The results are worked out from the logged runs each time that they are asked for.
"""
