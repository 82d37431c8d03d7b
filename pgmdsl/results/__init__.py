"""Answers and draws, labelled with the model's variable and state names."""
