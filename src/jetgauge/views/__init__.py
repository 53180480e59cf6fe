"""How a Reading, a Run or a table of Runs looks."""
