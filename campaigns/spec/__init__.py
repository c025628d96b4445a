"""What campaign files and bench files say, and reading them."""
