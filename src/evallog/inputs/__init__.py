"""The only file reading: whatever people have, to `Predictions` or a message that says why not."""
