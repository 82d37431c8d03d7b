"""One module per distribution, named as in `.pgm` files. The subpackages hold the shared code."""
