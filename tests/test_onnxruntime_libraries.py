"""Plugin providers and custom operators, with their makers' own libraries."""

import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from support import ROOT, identity, make_suite, node_case, write

from onnx_conform.backends.base import Origin
from onnx_conform.backends.onnxruntime_backend import Adapter, Options
from onnx_conform.sources.upstream import upstream_case
from onnx_conform.support.errors import ConformError

X = np.float32([1, -2])
LAVAPIPE = ROOT / ".venv/lavapipe"
WEBGPU = 'options.provider_library = "onnxruntime_ep_webgpu"\n'
CHOSEN = 'options.provider = "WebGpuExecutionProvider"\n'
SOME_LIBRARY = next(Path(onnxruntime.__file__).parent.glob("capi/onnxruntime_pybind11_state*.so"))


def needs(package):
    return pytest.mark.skipif(not find_spec(package), reason=f"needs {package}")


def script_shows(conform, *arguments):
    assert conform("repro", *arguments, "--no-shrink", "--out", "bug.py").code == 0
    shown = subprocess.run([sys.executable, "bug.py"], capture_output=True, text=True)
    return shown.stdout + shown.stderr


@pytest.fixture
def software_gpu(monkeypatch):
    monkeypatch.setenv("ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER", "1")


@pytest.mark.parametrize(
    ("option", "value", "message"),
    [
        ("provider_library", "absent.so", "{folder}/absent.so: no such file"),
        ("provider_library", "text.so", "{folder}/text.so does not load as a plugin provider"),
        ("custom_op_libraries", ["absent"], "'absent' is neither a file nor a package"),
        ("custom_op_libraries", [str(SOME_LIBRARY)], f"{SOME_LIBRARY} does not load as custom operators"),
    ],
    ids=["missing", "no_library", "no_package", "another_library"],
)
def test_a_library_that_does_not_load_is_named(option, value, message):
    folder = write("chip/text.so", "not a library").absolute().parent
    with pytest.raises(ConformError) as raised:
        Adapter(Options(**{option: value}), Origin("onnxruntime", "c.toml", {option: "chip/c.toml"}))
    assert str(raised.value).startswith(f"c.toml: options.{option}: {message.format(folder=folder)}")


@pytest.mark.exhaustive
@needs("onnxruntime_extensions")
def test_custom_operators_are_run_and_reproduced(run, conform):
    model = onnx.parser.parse_model("""<ir_version: 9, opset_import: ["" : 18, "ai.onnx.contrib" : 1]>
        g (float[2] x) => (float[2] below, float[2] above) { below, above = ai.onnx.contrib.NegPos(x) }""")
    cases = [
        upstream_case(f"official/{name}", model, [([X], [np.float32([0, -2]), np.float32(above)])], 1e-3, 1e-7)
        for name, above in [("right", [1, 0]), ("mistaken", [1, 77])]
    ]
    suite = make_suite(cases)
    config = write("chip/c.toml", 'options.custom_op_libraries = ["ops.so"]')
    shutil.copy(next(Path(find_spec("onnxruntime_extensions").origin).parent.glob("*.so")), "chip/ops.so")
    outcome = run(suite, "--config", config, "-j", "1")
    assert outcome.statuses == {"right": "pass", "mistaken": "wrong"}
    assert "above wrong at [[1]]" in script_shows(conform, suite, "mistaken", "--config", config)

    with open("chip/ops.so", "ab") as library:
        library.write(b"another build")
    resumed = conform("run", suite, "--config", config, "-j", "1", "--results", "results.jsonl", "--resume")
    assert (resumed.code, "the backend's files" in resumed.err) == (2, True)


@pytest.mark.exhaustive
@needs("onnxruntime_ep_webgpu")
@pytest.mark.parametrize(
    ("config", "message"),
    [
        (WEBGPU, "webgpu.so does not offer CPUExecutionProvider; set options.provider to 'WebGpuExecutionProvider'"),
        (WEBGPU + CHOSEN + "options.provider_device = 99", "webgpu.so has no device 99"),
    ],
    ids=["provider", "device"],
)
def test_nothing_else_runs_in_a_plugins_place(run, software_gpu, config, message):
    outcome = run(make_suite([identity("a")]), "--config", write("c.toml", config), "-j", "1")
    assert (outcome.code, outcome.results, message in outcome.err) == (2, [], True)


@pytest.mark.exhaustive
@needs("onnxruntime_ep_webgpu")
@pytest.mark.skipif(sys.platform != "linux" or any(Path("/sys/class/drm").glob("card*")), reason="there is a GPU")
def test_a_plugin_without_a_device_ends_the_run(run, monkeypatch):
    monkeypatch.delenv("ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER", raising=False)
    outcome = run(make_suite([identity("a")]), "--config", write("c.toml", WEBGPU + CHOSEN), "-j", "1")
    assert (outcome.code, outcome.results, "webgpu.so offers no device" in outcome.err) == (2, [], True)


@pytest.mark.exhaustive
@needs("onnxruntime_ep_webgpu")
@pytest.mark.skipif(not LAVAPIPE.is_dir(), reason="lavapipe is not in .venv; .ci/run puts it there")
def test_a_plugin_runs_what_it_has_and_the_cpu_none_of_the_rest(run, conform, software_gpu, monkeypatch):
    monkeypatch.setenv("VK_DRIVER_FILES", str(next(LAVAPIPE.glob("share/vulkan/icd.d/*.json"))))
    monkeypatch.setenv("LD_LIBRARY_PATH", str(LAVAPIPE / "lib"))
    cases = [
        node_case("right", "Neg", [X], [-X]),
        node_case("only_on_cpu", "Neg", [np.float64(X)], [np.float64(-X)]),
        node_case("on_neither", "Neg", [X.astype(ml_dtypes.bfloat16)], [(-X).astype(ml_dtypes.bfloat16)]),
    ]
    suite, config = make_suite(cases), write("c.toml", WEBGPU + CHOSEN)
    outcome = run(suite, "--config", config, "-j", "1")
    assert outcome.statuses == {"right": "pass", "only_on_cpu": "unsupported", "on_neither": "unsupported"}
    # Only the plugin's own refusal shows that the script, too, runs on nothing else.
    assert "fallback to CPU EP has been" in script_shows(conform, suite, "only_on_cpu", "--config", config)
