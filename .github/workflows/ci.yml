name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: true

jobs:
  checks:
    runs-on: ubuntu-latest
    # .ci/run installs Debian's packages, as root.
    container: python:3.11-bookworm
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v7

      # The checkout belongs to the runner's user, and some tests clone it.
      - run: git config --global --add safe.directory '*'

      - run: .ci/run
