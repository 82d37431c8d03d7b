"""Writers that convert a model to the text of another tool's file format."""
