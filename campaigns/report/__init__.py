"""What a finished run leaves for its readers: the page, JUnit, and comparisons."""
