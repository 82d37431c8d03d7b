"""Reading and writing the cells of text files."""
