"""LAS and its compressed form LAZ, built on laspy and lazrs."""
