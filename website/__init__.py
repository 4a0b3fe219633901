"""The Sphinx configuration and extensions that make the documentation site. `make docs` builds it."""
