"""Writers of `.pgm` text, and the migration of files from earlier versions."""
