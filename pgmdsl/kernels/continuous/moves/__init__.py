"""Device code of the moves of continuous chains. `Move(NAME)` runs `NAME_move.run_move`."""
