"""After a transform has failed only by rounding: the line of config that would say so."""

import json
from collections.abc import Iterable, Sequence

from onnx_conform.results.records import FAILURES, Result
from onnx_conform.support.text import plural
from onnx_conform.values.checks import HALVES

_MOSTLY = 0.9  # a converter that rounds may have a few real faults too, which its rounding then buries


def advice_on_rounding(results: Iterable[Result], declared: Sequence[str]) -> str:
    """The advice is empty unless half precision explains nearly all of the transform's unexpected mismatches."""
    failures = [each for each in results if each.unexpected and each.kind and each.fault in ("transform", "undecided")]
    for half in HALVES:
        # What is within f16 was not tried in bf16, whose steps are wider.
        statuses = [each.in_half.get(half) or each.in_half.get(HALVES[0], each.status) for each in failures]
        explained = sum(status not in FAILURES for status in statuses)
        # An overflow only `differs` in half precision, which is no sign that the transform rounds.
        if explained and explained >= _MOSTLY * len(failures) and 2 * statuses.count("pass") >= explained:
            names = [*declared, half]
            return (
                f"The bounds of half precision allow {explained} of the transform's "
                f"{plural(len(failures), 'wrong result')}. Other small errors fit in them too.\n"
                f"If it is meant to round to 16 bits, add --set arithmetic={','.join(names)}, or this line of config:\n"
                f"arithmetic = {json.dumps(names)}"
            )
    return ""
