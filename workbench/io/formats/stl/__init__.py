"""STL, in ASCII and binary."""
