"""Put the models that `diagnosing.py` measures into a folder. Needs huggingface_hub, torch, transformers, onnxscript.

The models are their publishers': Xenova/all-MiniLM-L6-v2, rhasspy/piper-voices and microsoft/resnet-50.
"""

import os
import shutil
import sys
from pathlib import Path

os.environ["HF_HUB_DISABLE_TELEMETRY"] = os.environ["ORT_DISABLE_TELEMETRY"] = "1"

FILES = {
    "minilm": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "minilm_q": ("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"),
    "piper": ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
}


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

    images = iter(np.random.default_rng(1).standard_normal((4, 1, 3, 224, 224), np.float32))

    class Images:
        def get_next(self) -> dict[str, object] | None:
            return next(({"pixel_values": image} for image in images), None)

    quantization.quantize_static(folder / "resnet.onnx", folder / "resnet_q.onnx", Images(), per_channel=True)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for step in (download, export_resnet, convert):
        step(folder)
