"""A gallery in memory, and the answers that it gives. No I/O."""
