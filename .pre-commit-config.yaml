# The checks of `make lint`, with the tools in .venv, so nothing is downloaded. To set it up:
#   make lint && .venv/bin/pre-commit install
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: .venv/bin/ruff check --fix --force-exclude
        language: system
        types_or: [python, jupyter]
        require_serial: true
      - id: ruff-format
        name: ruff format
        entry: .venv/bin/ruff format --force-exclude
        language: system
        types_or: [python, jupyter, markdown]
        require_serial: true
      - id: mypy
        name: mypy
        entry: .venv/bin/mypy
        language: system
        files: ^(workbench/|benchmarks/|pyproject\.toml$)
        pass_filenames: false
      - id: import-linter
        name: import-linter
        entry: .venv/bin/lint-imports
        language: system
        files: ^(workbench/|pyproject\.toml$)
        pass_filenames: false
      - id: frontend
        name: biome and tsc
        entry: make --silent lint-frontend
        language: system
        files: ^frontend/
        pass_filenames: false
