"""A module for each file format, with its reader and any writer."""
