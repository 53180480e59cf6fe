"""The ways of reading a machine, and the files and captures that they read."""
