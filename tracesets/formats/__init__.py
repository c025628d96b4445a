"""One module for each binary format, with its reader and any writer. `records` serves them all."""
