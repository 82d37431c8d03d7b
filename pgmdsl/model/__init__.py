"""The immutable model, and the validation shared by all front ends."""
