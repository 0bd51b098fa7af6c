# These are the tools of the virtual environment that scripts/test makes, so they are the versions that CI runs.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: ruff check --fix --force-exclude
        language: system
        types: [python]
      - id: ruff-format
        name: ruff format
        entry: ruff format --force-exclude
        language: system
        types_or: [python, markdown]
      - id: lint-imports
        name: lint-imports
        entry: lint-imports
        language: system
        files: ^(src/|pyproject\.toml$)
        pass_filenames: false
