"""Text files: `tables` parses, `headings` names columns, `traces` and `sidefile` (labels) read."""
