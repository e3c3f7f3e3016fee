"""A split's rows and a model's outputs, and how a set of rows is known again."""
