name: stepbench
description: Fails a pull request that makes PyTorch code slower, and says which line did it.

inputs:
  gate:
    description: The limits, with spaces between them, such as "5% memory:10%".
    default: 5%
  args:
    description: More arguments for pytest. Quotes work as in a shell, and nothing is expanded.
    default: ""
  against:
    description: >-
      The baseline: what --stepbench-against takes, or "saved" for the last good saved run.
      By default, the base of the pull request or push.
    default: ""
  accept-label:
    description: With this label on the pull request, what would fail the gate is shown, and passes.
    default: stepbench-accept
  working-directory:
    description: Where pytest runs.
    default: .
  name:
    description: Gives each job of a matrix, or each use in one job, a comment of its own.
    default: ""
  token:
    description: Fetches the base and writes the comment. With an empty one, there is no comment.
    default: ${{ github.token }}
  comment-author:
    description: The login that the token belongs to. Only its comments are edited.
    default: github-actions[bot]

outputs:
  run:
    description: The path of the saved run, if there is one.
    value: ${{ steps.gate.outputs.run }}

runs:
  using: composite
  steps:
    # The steps that have the token run none of the project's code, and -E keeps PYTHONPATH out of them.
    - name: Get the baseline
      id: baseline
      shell: bash
      env:
        INPUT_AGAINST: ${{ inputs.against }}
        INPUT_WORKING_DIRECTORY: ${{ inputs.working-directory }}
        INPUT_TOKEN: ${{ inputs.token }}
      run: exec python3 -BE "$GITHUB_ACTION_PATH/baseline.py"

    - name: Run the gate
      id: gate
      shell: bash
      env:
        INPUT_AGAINST: ${{ steps.baseline.outputs.against }}
        INPUT_GATE: ${{ inputs.gate }}
        INPUT_ARGS: ${{ inputs.args }}
        INPUT_ACCEPT_LABEL: ${{ inputs.accept-label }}
        INPUT_WORKING_DIRECTORY: ${{ inputs.working-directory }}
      run: exec python3 -B "$GITHUB_ACTION_PATH/gate.py"

    # Also after a failure or a timeout, so that an earlier verdict does not stand.
    - name: Write the summary and the comment
      if: always()
      shell: bash
      env:
        INPUT_COMMENT: ${{ steps.gate.outputs.comment }}
        INPUT_NAME: ${{ inputs.name }}
        INPUT_TOKEN: ${{ inputs.token }}
        INPUT_COMMENT_AUTHOR: ${{ inputs.comment-author }}
      run: python3 -BE "$GITHUB_ACTION_PATH/publish.py" || echo "::warning::stepbench could not publish its verdict"
