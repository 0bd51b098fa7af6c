name: benchmarks in shards

on: pull_request

permissions:
  contents: read

env:
  # OWNER is the account that has your copy of stepbench.
  STEPBENCH: git+https://github.com/OWNER/stepbench

jobs:
  shard:
    # For GPUs, name your own runners, and change the device below to cuda.
    runs-on: ubuntu-latest
    timeout-minutes: 120
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3, 4]
    steps:
      # A pull request is checked out as a merge, whose first parent is its base.
      - uses: actions/checkout@v7
        with:
          fetch-depth: 2
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: "3.12"
      - run: pip install torch torchvision --index-url https://download.pytorch.org/whl/cpu
      - run: pip install -e . "$STEPBENCH"
      - run: >-
          pytest -m stepbench --stepbench-device cpu --stepbench-against git:HEAD~1 --stepbench-gate 5%
          --stepbench-shard ${{ matrix.shard }}/${{ strategy.job-total }}
          --benchmark-json shard-${{ matrix.shard }}.json
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: shard-${{ matrix.shard }}
          path: shard-${{ matrix.shard }}.json
          overwrite: true

  # Make this the required check. It must always run, as GitHub takes a skipped job for one that passed.
  verdict:
    needs: shard
    if: ${{ always() }}
    runs-on: ubuntu-latest
    steps:
      - uses: actions/setup-python@v7
        with:
          python-version: "3.12"
      # Merging needs no torch.
      - run: pip install --no-deps "$STEPBENCH"
      - run: pip install charset-normalizer filelock msgspec pytest-benchmark rich
      - uses: actions/download-artifact@v8
        with:
          pattern: shard-*
          merge-multiple: true
      - run: stepbench merge shard-*.json -o run.json
      - name: Add the table to the summary
        if: ${{ !cancelled() && hashFiles('run.json') }}
        run: stepbench report run.json --comment comment.md && cat comment.md >> "$GITHUB_STEP_SUMMARY"
