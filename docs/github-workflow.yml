name: benchmarks

on:
  pull_request:

permissions:
  contents: read

jobs:
  gate:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      # This is the pull request merged into its base, so its first parent is the base.
      - uses: actions/checkout@v4
        with:
          fetch-depth: 2
          submodules: true

      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
          cache: pip

      - name: Install
        # Your project must be editable, so that the tree is what runs. stepbench comes from a clone, here a submodule.
        run: pip install -e . ./third_party/stepbench

      - name: Time the pull request against its base
        run: >-
          pytest -m stepbench --stepbench-device cpu --stepbench-against git:HEAD~1
          --stepbench-gate 5% --stepbench-gate memory:10% --benchmark-json run.json

      - name: Write the verdicts to the job's summary
        if: ${{ !cancelled() && hashFiles('run.json') != '' }}
        run: |
          stepbench report run.json -o verdicts.md
          cat verdicts.md >> "$GITHUB_STEP_SUMMARY"
