"""All that can change a board. Only `compare --vary` uses it."""
