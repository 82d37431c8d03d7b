"""The front end: `parsing/` turns text into declarations, and `lowering/` those into a `Model`."""
