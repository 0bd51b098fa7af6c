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

      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
          cache: pip

      # Set the repository's variable STEPBENCH_REPOSITORY to the address of your copy of stepbench.
      # Your own project must be editable, so that its tree is what runs.
      - name: Install
        env:
          STEPBENCH_REPOSITORY: ${{ vars.STEPBENCH_REPOSITORY }}
        run: |
          git clone --depth 1 "$STEPBENCH_REPOSITORY" "$RUNNER_TEMP/stepbench"
          pip install -e . "$RUNNER_TEMP/stepbench"

      - name: Time the pull request against its base
        run: >-
          pytest -m stepbench --stepbench-device cpu --stepbench-against git:HEAD~1
          --stepbench-gate 5% --stepbench-gate memory:10% --benchmark-json run.json

      - name: Write the verdicts to the job's summary
        if: ${{ !cancelled() && hashFiles('run.json') != '' }}
        run: |
          stepbench report run.json -o verdicts.md
          cat verdicts.md >> "$GITHUB_STEP_SUMMARY"
