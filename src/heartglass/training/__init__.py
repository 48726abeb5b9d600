"""Networks and the loop that trains them. Needs the `torch` extra."""
