"""Point clouds in text tables: XYZ, CSV, TXT, PTS and their like."""
