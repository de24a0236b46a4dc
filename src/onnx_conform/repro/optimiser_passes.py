"""Name the pass of onnxruntime's optimiser that is behind a failure, by switching passes off."""

from bisect import bisect_left
from collections.abc import Callable

from onnx_conform.reduce.trials import Trial, Trials

_MOST_CURES = 4
_MOST_RUNS = 100  # after which no further cure is looked for


def about_the_passes(trial: Trial, trials: Trials) -> str:
    """Say which passes cause a failure that goes away unoptimised."""
    from onnx_conform.backends.onnxruntime_passes import RULES, every_pass, is_group

    runs, found = 0, list[list[str]]()

    def cures(names: list[str]) -> bool:
        nonlocal runs
        runs += 1
        return trials.is_sound_without(trial, names)

    everything = every_pass()
    left = [name for name in everything if not is_group(name)]
    while len(found) < _MOST_CURES and (not found or runs < _MOST_RUNS) and cures(left):
        if not (cure := _fewest(left, cures)):
            return "It does not fail every time, so no pass can be named."
        found.append(cure)
        left = [name for name in left if name not in cure]
    if not found and cures(groups := [name for name in everything if name not in RULES]):
        found.append(_fewest(groups, cures))
    if not found:
        return "It passes unoptimised, but switching passes off by name does not cure it."
    return f"It passes with this in disabled_optimizers: {'; or '.join(' and '.join(cure) for cure in found)}."


def _fewest(names: list[str], cures: Callable[[list[str]], bool]) -> list[str]:
    """A part of `names` that cures, and has no name to spare. Two passes may each make the same rewrite."""
    needed: list[str] = []
    while names and not cures(needed):
        last = bisect_left(range(len(names) - 1), True, key=lambda at: cures([*names[: at + 1], *needed]))
        names, needed = names[:last], [names[last], *needed]
    return needed
