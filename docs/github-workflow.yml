name: benchmarks

on:
  pull_request:
    # The last two run it again when the label "stepbench-accept" is added or removed.
    types: [opened, synchronize, reopened, labeled, unlabeled]

permissions:
  contents: read
  pull-requests: write

jobs:
  gate:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      # So that the token is not left where the tests could read it.
      - uses: actions/checkout@v7
        with:
          persist-credentials: false

      - uses: actions/setup-python@v7
        with:
          python-version: "3.12"

      # The CPU builds spare 3 GB of NVIDIA's libraries. Your project must be editable, so that its tree is what runs.
      - run: pip install torch torchvision --index-url https://download.pytorch.org/whl/cpu
      - run: pip install -e .

      # OWNER is the account that has your copy of stepbench.
      - uses: OWNER/stepbench/action@main
        with:
          gate: 5% memory:10%
          args: --stepbench-device cpu
