"""How many patterns each mutation reaches, and how many pairs of mutations meet in some case."""

from collections import Counter
from itertools import combinations

from onnx_conform.patterns.library import PATTERNS
from onnx_conform.patterns.mutations import MUTATIONS
from onnx_conform.patterns.plan import slots
from onnx_conform.sources.pattern_cases import filled

if __name__ == "__main__":
    reached = Counter(
        slot.mutations
        for pattern in PATTERNS.values()
        for slot in slots(pattern)
        if slot.mutations and any(filled(pattern, slot))
    )
    names = [mutation.name for mutation in MUTATIONS]
    for name in names:
        print(f"{reached[name,]:4} of {len(PATTERNS)} patterns: {name}")
    pairs = list(combinations(names, 2))
    print("never together:", ", ".join("+".join(pair) for pair in pairs if not reached[pair]))
    print(f"{sum(reached[pair] > 0 for pair in pairs)} of {len(pairs)} pairs meet")
