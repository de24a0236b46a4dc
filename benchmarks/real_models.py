"""Put the models that `diagnosing.py` measures into a folder.

Needs huggingface_hub, torch, transformers, onnxscript and onnxruntime-genai. The models are their publishers':
Xenova/all-MiniLM-L6-v2, rhasspy/piper-voices, microsoft/resnet-50 and HuggingFaceTB/SmolLM2-135M-Instruct.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

os.environ["HF_HUB_DISABLE_TELEMETRY"] = os.environ["ORT_DISABLE_TELEMETRY"] = "1"

FILES = {
    "minilm": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "minilm_q": ("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"),
    "piper": ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
}
LAYERS = 2  # of a model that is cut. Its other layers have the same operators


@dataclass
class Calibration:
    feeds: Iterator[dict[str, Any]]

    def get_next(self) -> dict[str, Any] | None:
        return next(self.feeds, None)


def download(folder: Path) -> None:
    from huggingface_hub import hf_hub_download

    for name, (repository, file) in FILES.items():
        shutil.copyfile(hf_hub_download(repository, file), folder / f"{name}.onnx")


def export_resnet(folder: Path) -> None:
    """With its weights in an external file."""
    import torch
    from transformers import ResNetForImageClassification

    model = ResNetForImageClassification.from_pretrained("microsoft/resnet-50").eval()
    image = torch.zeros(1, 3, 224, 224)
    torch.onnx.export(model, (image,), folder / "resnet.onnx", input_names=["pixel_values"], dynamo=True)


def convert(folder: Path) -> None:
    """MiniLM to float16, and ResNet to QuantizeLinear and DequantizeLinear pairs, with onnxruntime's tools."""
    import numpy as np
    import onnx
    from onnxruntime import quantization
    from onnxruntime.transformers.onnx_model import OnnxModel

    halved = OnnxModel(onnx.load(folder / "minilm.onnx"))
    halved.convert_float_to_float16(use_symbolic_shape_infer=False, keep_io_types=True)
    halved.save_model_to_file(str(folder / "minilm_f16.onnx"))

    images = np.random.default_rng(1).standard_normal((4, 1, 3, 224, 224), np.float32)
    calibration = Calibration({"pixel_values": image} for image in images)
    quantization.quantize_static(folder / "resnet.onnx", folder / "resnet_q.onnx", calibration, per_channel=True)


def fuse_minilm(folder: Path) -> None:
    """Its first layers in com.microsoft's operators: as onnxruntime's optimiser and its quantiser write them."""
    import numpy as np
    import onnx.utils
    from onnxruntime import quantization
    from onnxruntime.transformers.optimizer import optimize_model

    names = ["input_ids", "attention_mask", "token_type_ids"]
    tokens = np.random.default_rng(1).integers(1000, 20000, (4, 1, 16))
    calibration = Calibration(dict(zip(names, (ids, np.ones_like(ids), np.zeros_like(ids)))) for ids in tokens)
    with tempfile.TemporaryDirectory() as work:
        cut = f"{work}/cut.onnx"
        last = f"/encoder/layer.{LAYERS - 1}/output/LayerNorm/Add_1_output_0"
        whole = onnx.load(folder / "minilm.onnx")
        whole.graph.output[0].name = last  # every layer's result has the shape of the model's
        onnx.save(onnx.utils.Extractor(whole).extract_model(names, [last]), cut)
        fused = optimize_model(cut, "bert", num_heads=12, hidden_size=384, opt_level=0)
        fused.save_model_to_file(str(folder / "minilm_fused.onnx"))
        form = quantization.QuantFormat.QOperator
        unsigned = quantization.QuantType.QUInt8
        quantization.quantize_static(cut, folder / "minilm_qop.onnx", calibration, form, activation_type=unsigned)


def build_smollm(folder: Path) -> None:
    """Its first layers with 4-bit weights, from onnxruntime-genai's builder."""
    import onnx
    from huggingface_hub import snapshot_download

    source = snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["*.json", "model.safetensors"])
    with tempfile.TemporaryDirectory() as work:
        builder = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-p", "int4", "-e", "cpu"]
        options = ["--extra_options", "hf_token=false", f"num_hidden_layers={LAYERS}"]
        subprocess.run([*builder, "-i", source, "-o", work, "-c", f"{work}/cache", *options], check=True)
        onnx.save(onnx.load(f"{work}/model.onnx"), folder / "smollm_4bit.onnx")


if __name__ == "__main__":
    steps = {step.__name__: step for step in (download, export_resnet, convert, fuse_minilm, build_smollm)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--step", action="append", choices=steps, help="only these steps")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for name in arguments.step or steps:
        steps[name](arguments.folder)
