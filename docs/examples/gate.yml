# Gate a new version of a model against a pinned report. It expects a project from `probeclaims init`,
# with probeclaims in its requirements.txt and the old model's report committed in baseline/.
name: Model gate

on:
  workflow_dispatch:
    inputs:
      model:
        description: Hub id of the new version, with an optional @revision
        required: true

permissions:
  contents: read

jobs:
  gate:
    runs-on: ubuntu-latest
    env:
      MODEL: ${{ inputs.model }}
      HF_TOKEN: ${{ secrets.HF_TOKEN }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
      - run: pip install -r requirements.txt
      # Both caches are addressed by content, so an older copy is always safe to start from.
      - name: Cache weights and activations
        uses: actions/cache@v4
        with:
          path: |
            ~/.cache/huggingface/hub
            ~/.cache/probeclaims
          key: probeclaims-${{ github.run_id }}
          restore-keys: probeclaims-
      - name: Compare with the baseline
        run: >-
          pytest claims/ --model="$MODEL" --baseline baseline
          --claims-report report --junitxml report/junit.xml
      - name: Show the summary
        if: ${{ !cancelled() && hashFiles('report/summary.md') != '' }}
        run: cat report/summary.md >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: report
          path: report
