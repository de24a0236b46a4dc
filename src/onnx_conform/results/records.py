"""The records of a results file."""

from typing import Any, Literal, get_args

import msgspec

from onnx_conform.results.messages import normalised

FORMAT = 1

Status = Literal["pass", "wrong", "imprecise", "differs", "unsupported", "error", "crash", "timeout", "skipped"]
STATUSES: tuple[Status, ...] = get_args(Status)
FAILURES: tuple[Status, ...] = ("wrong", "imprecise", "unsupported", "error", "crash", "timeout")
FAILING: tuple[Status, ...] = ("wrong", "crash", "timeout", "error", "imprecise")  # the failures but for refusals
GRAVEST_FIRST: tuple[Status, ...] = (
    "wrong", "crash", "timeout", "error", "imprecise", "differs", "pass", "unsupported", "skipped",
)  # fmt: skip
MARKS: dict[Status, str] = dict(zip(GRAVEST_FIRST, "XCTEi~+us"))
Stage = Literal["transform", "prepare", "import", "compile", "run"]
Feed = Literal["inputs", "constant-shapes", "constants", "symbolic"]
FEEDS: tuple[Feed, ...] = get_args(Feed)
Leniency = Literal["arithmetic", "tolerance", "lossy"]
LENIENCY_IN_WORDS: dict[Leniency, str] = {
    "arithmetic": "the declared arithmetic",
    "tolerance": "a [[tolerance]]",
    "lossy": "`lossy`, with values not checked",
}
VALUES_NOT_CHECKED = "the transform is lossy: where it changed a model, values are not checked, only their finiteness"
# Of a failure in a run with a transform.
Fault = Literal["transform", "undecided", "backend-on-rewrite", "backend"]
FAULTS_IN_WORDS: dict[Fault, str] = {
    "transform": "the transform's fault",
    "undecided": "only with the transform, but the oracle cannot tell whose fault it is",
    "backend-on-rewrite": "the backend's fault, on a valid rewrite",
    "backend": "the backend's fault, without the transform too",
}


class Line(msgspec.Struct, omit_defaults=True, kw_only=True, gc=False):
    pass


class ValueOutline(Line, kw_only=True):
    name: str
    type: str  # with the shape, and the elements of a small constant


class NodeOutline(Line, kw_only=True):
    op: str
    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    attributes: dict[str, str] = {}
    captures: tuple[str, ...] = ()  # the outer values that its subgraphs read


class Outline(Line, kw_only=True):
    """A model in brief, as a failing result carries it, so that a report needs no suite."""

    opsets: dict[str, int] = {}  # by domain
    inputs: tuple[ValueOutline, ...] = ()
    constants: tuple[ValueOutline, ...] = ()
    nodes: tuple[NodeOutline, ...] = ()
    outputs: tuple[ValueOutline, ...] = ()
    nodes_left_out: int = 0
    bodies: "dict[str, Outline]" = {}  # its first few subgraphs and functions, by a title


class Excerpt(Line, kw_only=True):
    """A few elements of one value, in row-major order from `start`."""

    role: Literal["input", "expected", "actual"]
    name: str
    type: str
    start: int = 0
    elements: tuple[str, ...] = ()
    size: int = 0
    marked: tuple[int, ...] = ()  # positions in `elements` that break the rule


class Lowering(Line, kw_only=True):
    """The versions that took the place of the model's own, so that the backend would take it."""

    opset: int | None = None
    ir_version: int | None = None
    declined: int | None = None  # the opset that the backend declined first, where that is why it got another
    differs: bool = False  # at `opset`, where the result stays a refusal


class Result(Line, kw_only=True):
    id: str
    status: Status
    ops: tuple[str, ...]
    dtype: str = ""
    data_type: str | None = None  # of a single node whose first input only steers it, as Where's does
    op: str | None = None  # of a single-node case
    family: str | None = None  # of an extended case
    opset: int | None = None
    hash: str = ""  # the start of the case's hash: tells a changed case from a changed backend
    size: int = 0  # bytes of model and values
    seconds: float = 0.0
    stage: Stage | None = None
    kind: str | None = None  # of mismatch
    message: str = ""
    rule: str | None = None
    basis: str | None = None  # of what a mismatch broke
    worst: float | None = None  # the largest finite error, as a fraction of its bound
    wrong_elements: int = 0  # in all outputs of the data set that has most
    output: int | None = None  # the position of the one that the message is about
    worst_at: tuple[int, ...] = ()  # the index of the element that the message is about
    lowered: Lowering | None = None
    out_of_scope: bool = False  # skipped, as the config's [supports] leaves it out
    past_opset: bool = False  # unsupported, as this release of the backend stops at an earlier opset
    thanks_to: Leniency | None = None  # without which it would not pass
    has_right_values: bool | None = None  # where only the type is amiss
    unusual: bool = False  # under `strict`: it differs from the usual answer, and so counts as a failure
    changed: bool = False  # the graph, by the transform
    alternative: int = 0  # which of the transform's models it is about, if that makes several
    fault: Fault | None = None
    in_half: dict[str, Status] = {}  # of a transform's mismatch: its status if that arithmetic were declared
    by_oracle: bool = False  # it ran the changed model, as the backend could not vouch for that
    has_other_interface: bool = False  # the changed model has, but its values can still be judged
    unoptimised: Status | None = None  # of a failure: its status with the backend's own optimiser off
    excerpts: tuple[Excerpt, ...] = ()
    model: Outline | None = None  # as the suite holds it
    notes: tuple[str, ...] = ()
    commands: tuple[str, ...] = ()
    log: str = ""
    attempts: tuple[Status, ...] = ()  # where the case ran more than once
    isolated: bool = False  # in a worker of its own, as the config asks
    after: tuple[str, ...] = ()  # the earlier cases in the same worker, without which it does not fail so
    alone: "Result | None" = None  # what it gives without them
    runs: int = 0  # of one prepared model, under --repeat
    failed_runs: int = 0
    expected: tuple[Status, ...] = ()  # where the config says so
    expected_kinds: tuple[str, ...] = ()
    reason: str = ""  # the config's
    despite: str = ""  # the reason of a skip that --run-skipped set aside
    unexpected: bool = False

    def without_evidence(self) -> "Result":
        """A small copy, for what is kept until the end of a run."""
        return msgspec.structs.replace(self, excerpts=(), model=None, commands=(), log="")

    @property
    def type(self) -> str:
        """The type under which a report lists it."""
        return self.data_type or self.dtype

    @property
    def is_failure(self) -> bool:
        return self.status in FAILURES or self.unusual

    @property
    def is_failing(self) -> bool:
        """What reports call failing: any failure but a refusal."""
        return self.is_failure and self.status != "unsupported"

    @property
    def is_sound(self) -> bool:
        return self.status in ("pass", "differs") and not self.unusual

    @property
    def is_sound_lowered(self) -> bool:
        """It was declined, but at an earlier opset the backend gave a sound answer."""
        return self.status == "unsupported" and bool(self.lowered and self.lowered.declined)

    @property
    def lowering_of_status(self) -> Lowering | None:
        """What the model was given in the attempt that the status is about."""
        if not (self.lowered and self.is_sound_lowered):
            return self.lowered
        return Lowering(opset=self.lowered.declined, ir_version=self.lowered.ir_version)

    @property
    def is_flaky(self) -> bool:
        return len(set(self.attempts)) > 1

    @property
    def fails_now_and_then(self) -> bool:
        """Under --repeat."""
        return 0 < self.failed_runs < self.runs

    @property
    def attempts_in_words(self) -> str:
        if self.fails_now_and_then:
            return f"{self.status} in {self.failed_runs} of {self.runs} runs"
        return ", then ".join(self.attempts)

    @property
    def at_stage(self) -> str:
        """To follow the status. A mismatch needs none: it is always found after the run."""
        return f" at {self.stage}" if self.stage and not self.kind else ""

    @property
    def passes_unoptimised(self) -> bool:
        return self.unoptimised == "pass" or (self.unoptimised == "differs" and not self.unusual)

    @property
    def blame(self) -> str:
        """With the opset, where the backend declined the first that it was given."""
        if not (self.lowered and self.lowered.declined):
            return self.blame_at_any_opset
        opset, declined = self.lowered.opset, self.lowered.declined
        where = f"runs at opset {opset}" if self.is_sound_lowered else f"at opset {opset}, as it declines {declined}"
        return "; ".join(filter(None, [where, self.blame_at_any_opset]))

    @property
    def blame_at_any_opset(self) -> str:
        """Whose fault it is, as far as that is known."""
        parts = [FAULTS_IN_WORDS[self.fault]] if self.fault else []
        parts += ["as the oracle runs the changed model"] if self.by_oracle else []
        if self.after:
            parts.append(f"only after {' and '.join(self.after)} in the same worker")
        elif self.is_flaky and not self.fails_now_and_then:
            parts.append(f"{self.attempts[-1]} when run again")
        if self.passes_unoptimised:
            parts.append("passes unoptimised")
        elif self.unoptimised:
            parts.append(f"{self.unoptimised} unoptimised{' too' if self.unoptimised == self.status else ''}")
        return "; ".join(parts)

    @property
    def expected_outcome(self) -> str:
        kinds = f" [{' or '.join(self.expected_kinds)}]" if self.expected_kinds else ""
        return " or ".join(self.expected) + kinds

    @property
    def expectation(self) -> str:
        return f"expected {self.expected_outcome}: {self.reason}" if self.expected else "expected pass"

    @property
    def needs_no_entry(self) -> bool:
        """Whatever a config expects of it, it cannot fail a run."""
        is_open = self.status == "differs" and not self.unusual
        return is_open or self.out_of_scope or (self.past_opset and self.fault != "undecided")

    @property
    def reached_backend(self) -> bool:
        """One that was only compiled did. So did one on which the transform failed, for that is a verdict too."""
        if self.stage == "transform":
            return self.status != "unsupported"
        return self.status != "skipped" or self.stage is not None

    @property
    def was_tested(self) -> bool:
        return self.reached_backend and not self.past_opset

    @property
    def explanation(self) -> str:
        """All that is known of the outcome, as plain text."""
        lines = [f"{self.status}{self.at_stage}: {self.message}".removesuffix(": "), self.expectation]
        lines += [self.blame] if self.blame else []
        lines += [f"rule: {self.rule}"] if self.rule else []
        lines += [f"attempts: {', '.join(self.attempts)}"] if self.attempts else []
        lines += [f"{e.role} {e.type}, from element {e.start}: {' '.join(e.elements)}" for e in self.excerpts]
        return "\n".join([*lines, *self.notes, *(f"$ {command}" for command in self.commands), self.log]).rstrip()

    @property
    def cause(self) -> str:
        """The message without what differs between cases that fail alike."""
        if self.kind:
            values = {None: "", True: " with right values", False: " with wrong values"}[self.has_right_values]
            return f"{self.kind} mismatch{values}"
        return normalised(self.message[:600])


class Invocation(Line, kw_only=True):
    """As the user gave them, so that a report can give the command that repeats a case."""

    suite: str
    configs: tuple[str, ...] = ()
    assignments: tuple[str, ...] = ()  # of --set
    timeout: float | None = None


class Start(Line, kw_only=True, tag_field="run", tag="start"):
    format: int
    backend: str
    version: str
    options: dict[str, Any] = {}
    hidden: str = ""  # a hash of the values that `options` leaves out
    tool: str = ""  # onnx-conform's version
    started: str = ""
    suite: str = ""  # a hash of the selected cases of all shards
    cases: int = 0  # in this shard
    shard: tuple[int, int] = (1, 1)
    versions: dict[str, str] = {}  # that generated the suite
    config: str = ""  # the names of the user's config files
    decided_by: dict[str, str] = {}  # a hash of each further thing that has a say in the verdicts
    feed: Feed = "inputs"
    transform: str = ""
    transform_version: str = ""
    lossy: bool = False
    supports: dict[str, Any] = {}
    arithmetic: tuple[str, ...] = ()  # declared by the config, or implied by the options
    strict: bool = False
    processor: str = ""  # its architecture, and the features by which backends choose kernels
    repeat: int = 1
    narrow: str = ""
    invocation: Invocation | None = None

    def decided_otherwise_than(self, other: "Start") -> list[str]:
        """The names in `decided_by` that both have, with other hashes."""
        return [name for name, value in self.decided_by.items() if other.decided_by.get(name, value) != value]

    @property
    def variant(self) -> str:
        """What tells the run from a plain one on its backend, and stays the same from night to night."""
        feed = "" if self.feed == "inputs" else self.feed
        repeated = "repeated" if self.repeat > 1 else ""
        return "+".join(filter(None, [feed, self.transform, repeated]))

    @property
    def title(self) -> str:
        feed = "" if self.feed == "inputs" else f", feed {self.feed}"
        transform = f", after {self.transform} {self.transform_version}" if self.transform else ""
        arithmetic = f", arithmetic {' and '.join(self.arithmetic)}" if self.arithmetic else ""
        repeat = f", each case {self.repeat} times" if self.repeat > 1 else ""
        strict = ", strict" if self.strict else ""
        narrow = f", narrowed to {self.narrow}" if self.narrow else ""
        transform = transform.removesuffix(" unknown") + (" (lossy: values not checked)" if self.lossy else "")
        return f"{self.backend} {self.version}{strict}{arithmetic}{narrow}{feed}{transform}{repeat}"


class End(Line, kw_only=True, tag_field="run", tag="end"):
    counts: dict[str, int]
    unexpected: int
    seconds: float
    interrupted: bool = False
