"""Rankings and projections: opinions, worked out from the log when they are asked for."""
