"""The twins of the stages' controllers."""
