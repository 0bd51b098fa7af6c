name: nightly benchmarks

on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:
    inputs:
      accept:
        description: Accept this run as the new baseline
        type: boolean

permissions:
  contents: read

# Two runs on one machine would time each other.
concurrency:
  group: benchmarks

jobs:
  gate:
    # A runner with a GPU, and with your torch, your dependencies and stepbench installed.
    runs-on: [self-hosted]
    steps:
      # With the history, so that a baseline's commit can be replayed.
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0

      # Without a baseline this fails. Start the workflow by hand, with "accept", to make the first one.
      - name: Measure
        env:
          ACCEPT: ${{ inputs.accept && '--stepbench-accept' || '' }}
        run: >-
          pytest -m stepbench --stepbench-device cuda --stepbench-gate 5%
          --benchmark-storage "$HOME/benchmarks" --benchmark-autosave --benchmark-compare ${ACCEPT:+"$ACCEPT"}

      - name: Draw the history
        if: ${{ !cancelled() }}
        run: stepbench report "$HOME/benchmarks" -o report.html

      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: report
          path: report.html
