"""`pgm repl`: the interactive prompt and its script mode."""
