"""PLY, in ASCII and binary."""
