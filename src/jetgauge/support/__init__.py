"""What any layer may use: errors, files, text, times, units and a ticker."""
