"""A set's rows and a model's outputs, and the comparison that says which rows two sets share."""
