"""One small function a rule, in one table (`rules.RULES`)."""
