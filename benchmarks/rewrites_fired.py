"""Which of onnxruntime's CPU rewrites the cases of a suite make it apply, by its own log."""

import argparse
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

from onnx_conform.backends import onnxruntime_passes
from onnx_conform.suite.reader import Suite
from onnx_conform.suite.records import MODEL

_BATCH = 256
_OTHER_PROVIDERS = "registered only for other providers"
_OPT_IN = "off unless a session option asks for it"
# With default options on the CPU, no model makes these fire, so they do not count.
INERT = {
    "BiasDropoutFusion": _OTHER_PROVIDERS,
    "BiasSoftmaxFusion": _OTHER_PROVIDERS,
    "GroupQueryAttentionFusion": _OTHER_PROVIDERS,
    "GroupQueryAttentionPreNormFusion": _OTHER_PROVIDERS,
    "MatMulActivationFusion": _OTHER_PROVIDERS,
    "MemcpyTransformer": "copies between providers",
    "SwiGluFusion": _OTHER_PROVIDERS,
    "CastChainElimination": _OPT_IN,
    "FreeDimensionOverrideTransformer": _OPT_IN,
}
WHY_NOT = {
    "BiasSkipLayerNormFusion": "SkipLayerNormFusion has taken the bias already, in every standard graph that we tried",
}


def fired(models: list[bytes]) -> Counter[str]:
    """How many of the models each rewrite changes. One that crashes onnxruntime counts for none."""
    try:
        with ProcessPoolExecutor() as pool:
            return Counter(name for names in pool.map(onnxruntime_passes.fired, models, chunksize=16) for name in names)
    except BrokenProcessPool:
        half = len(models) // 2
        return fired(models[:half]) + fired(models[half:]) if half else Counter()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", type=Path)
    suite, cases = Suite(parser.parse_args().suite), Counter[str]()
    for start in range(0, len(suite.manifest.cases), _BATCH):
        cases += fired([suite.case(entry).files[MODEL] for entry in suite.manifest.cases[start : start + _BATCH]])
    rewrites = [name for name in onnxruntime_passes.every_pass() if not onnxruntime_passes.is_group(name)]
    counted = sorted(name for name in rewrites if name not in INERT or cases[name])
    for name in counted:
        print(f"{cases[name]:6} {name}" + ("" if cases[name] else f": {WHY_NOT.get(name, 'no reason is known')}"))
    for name in sorted(set(rewrites) - set(counted)):
        print(f"     - {name}: {INERT[name]}")
    print(f"{sum(cases[name] > 0 for name in counted)} of {len(counted)} rewrites fire")


if __name__ == "__main__":
    main()
