# Copy this to .github/workflows/, and nightly.sh to runner/. Then edit the install step and BACKENDS.
name: ONNX conformance

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

concurrency: onnx-conformance # two at once would each miss the other's results

jobs:
  nightly:
    runs-on: ubuntu-latest
    timeout-minutes: 120
    env:
      BACKENDS: onnxruntime reference
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Install onnx-conform and the backends
        run: python -m pip install --constraint constraints.txt .
      - name: Restore the earlier nights
        uses: actions/cache/restore@v4
        with:
          path: nightly
          key: onnx-conform-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: onnx-conform-
      - name: Run
        run: |
          rm -f nightly/latest
          bash runner/nightly.sh
      - name: Write the job summary
        if: ${{ !cancelled() }}
        run: cat nightly/latest/summary.md >> "$GITHUB_STEP_SUMMARY"
      - name: Keep the reports
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: onnx-conform
          path: nightly/latest/
      - name: Keep tonight for tomorrow, even if it failed
        if: ${{ !cancelled() }}
        uses: actions/cache/save@v4
        with:
          path: nightly
          key: onnx-conform-${{ github.run_id }}-${{ github.run_attempt }}
