"""The `.pgm` language: text to declarations."""
