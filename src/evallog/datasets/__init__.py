"""Holds the rows of datasets and models' outputs, and finds out which rows two datasets share."""
