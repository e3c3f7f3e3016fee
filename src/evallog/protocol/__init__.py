"""The order of work: the plan, the choice of a threshold, and what is refused."""
