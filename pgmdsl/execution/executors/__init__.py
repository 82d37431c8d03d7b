"""Task execution on other processes and machines."""
