"""Reading the sources in the background: choosing them, merging them, and counting between readings."""
