"""Turns a scikit-learn estimator and a splitter into out-of-fold predictions."""
