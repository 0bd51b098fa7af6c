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
    # A runner with a GPU, and with your torch and your dependencies installed.
    runs-on: [self-hosted]
    steps:
      # With the history, so that a baseline's commit can be replayed.
      - uses: actions/checkout@v7
        with:
          fetch-depth: 0

      # Without a baseline this fails. Start the workflow by hand, with "accept", to make the first one.
      # OWNER is the account that has your copy of stepbench. The tool cache outlasts a job.
      - uses: OWNER/stepbench/action@main
        with:
          against: saved
          gate: 5%
          args: >-
            --stepbench-device cuda --benchmark-storage="${{ runner.tool_cache }}/benchmarks"
            ${{ inputs.accept && '--stepbench-accept' || '' }}

      - name: Draw the history
        if: ${{ !cancelled() }}
        run: stepbench report "$RUNNER_TOOL_CACHE/benchmarks" -o report.html

      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: report
          path: report.html
