"""Cases for ImageDecoder: files of random pixels."""

import struct
import zlib
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from onnx_conform.bounds.rules import EXACT
from onnx_conform.operators.declare import Draft, Operator, Target
from onnx_conform.operators.images.decoding import ADAM7, PNG_CHANNELS, PNG_SIGNATURE, image_decoder
from onnx_conform.operators.inputs import Input, Random

Encoder = Callable[[Random], bytes]
_HEIGHT, _WIDTH = 6, 11  # no row fills a whole number of words


def _pnm(random: Random, kind: int, top: int = 255, gap: str = "\n", width: int = _WIDTH) -> bytes:
    is_bitmap = kind in (1, 4)
    header = gap.join(map(str, [f"P{kind}", width, _HEIGHT, *([] if is_bitmap else [top])])) + "\n"
    samples = random.randint(0, 2 if is_bitmap else top + 1, (_HEIGHT, width * (3 if kind in (3, 6) else 1)))
    if kind <= 3:
        return (header + "".join(f"{sample}\n" for sample in samples.flat)).encode()
    if not is_bitmap:
        samples[0, :2] = 10, 32  # pixels that a careless parser skips as white space
    return header.encode() + (np.packbits(samples, axis=1) if is_bitmap else samples.astype(np.uint8)).tobytes()


def _bmp(random: Random, depth: int, height: int = _HEIGHT, width: int = _WIDTH) -> bytes:
    palette = b"".join(random.bytes(3) + b"\0" for _ in range(2**depth if depth <= 8 else 0))
    pixels, start = random.bytes((width * depth + 31) // 32 * 4 * abs(height)), 54 + len(palette)
    header = struct.pack("<2sIIIIiiHHII", b"BM", start + len(pixels), 0, start, 40, width, height, 1, depth, 0, 0)
    return header + bytes(16) + palette + pixels


def _stored(data: bytes) -> bytes:
    """A zlib stream without compression, whose bytes do not depend on the library's version."""
    block = struct.pack("<BHH", 1, len(data), len(data) ^ 0xFFFF) + data
    return b"\x78\x01" + block + struct.pack(">I", zlib.adler32(data))


def _png(random: Random, colour: int, depth: int = 8, interlaced: bool = False, width: int = _WIDTH) -> bytes:
    """Random bytes are valid under any filter; the rows take the five in turn."""
    lines: list[bytes] = []
    for row, column, row_step, column_step in ADAM7 if interlaced else [(0, 0, 1, 1)]:
        if size := -(-len(range(column, width, column_step)) * PNG_CHANNELS[colour] * depth // 8):
            for _ in range(row, _HEIGHT, row_step):
                lines.append(bytes([(len(lines) + 4) % 5]) + random.bytes(size))
    stream = _stored(b"".join(lines))
    chunks = [
        b"IHDR" + struct.pack(">IIBBBBB", width, _HEIGHT, depth, colour, 0, 0, interlaced),
        *([b"PLTE" + random.bytes(3 * 2**depth)] if colour == 3 else []),
        b"IDAT" + stream[:13],
        b"IDAT" + stream[13:],
        b"IEND",
    ]
    framed = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
    return PNG_SIGNATURE + b"".join(framed)


def _file(encoder: Encoder) -> Input:
    return Input(lambda random, dtype: list(encoder(random)))


_COLOUR: dict[str, Encoder] = {
    "png_colour": partial(_png, colour=2),
    "png_palette": partial(_png, colour=3),
    "ppm": partial(_pnm, kind=6),
    "bmp_24": partial(_bmp, depth=24),
}
_GREY: dict[str, Encoder] = {
    "png_grey": partial(_png, colour=0),
    "pgm": partial(_pnm, kind=5),
    "pbm": partial(_pnm, kind=4),
}
_VARIANTS: dict[str, Encoder] = {
    "png_interlaced": partial(_png, colour=2, interlaced=True),
    "png_interlaced_one_column": partial(_png, colour=2, interlaced=True, width=1),
    **{f"png_palette_{depth}": partial(_png, colour=3, depth=depth) for depth in (1, 2, 4)},
    **{f"png_grey_{depth}": partial(_png, colour=0, depth=depth) for depth in (1, 2, 4)},
    **{f"{name}_text": partial(_pnm, kind=kind) for kind, name in enumerate(("pbm", "pgm", "ppm"), 1)},
    "ppm_comments": partial(_pnm, kind=6, gap="\n# 7 7\n "),
    **{f"bmp_{depth}": partial(_bmp, depth=depth) for depth in (1, 4, 8, 32)},
    "bmp_top_down": partial(_bmp, depth=24, height=-_HEIGHT),
    "bmp_one_pixel": partial(_bmp, depth=24, height=1, width=1),
}
_UNSETTLED: dict[str, Encoder] = {
    "png_alpha": partial(_png, colour=6),
    "png_grey_alpha": partial(_png, colour=4),
    "png_16_bits": partial(_png, colour=2, depth=16),
    "pgm_up_to_100": partial(_pnm, kind=5, top=100),
    "png_cut_short": lambda random: _png(random, 2)[:60],
    "not_an_image": lambda random: b"not an image",
}


def cases(t: Target) -> Iterator[Draft]:
    for name, encoder in (_COLOUR | _GREY | _VARIANTS | _UNSETTLED).items():
        yield Draft(name, _file(encoder), special=name in _UNSETTLED)
    for name, encoder in (_COLOUR | _GREY).items():
        yield Draft(f"{name}_to_bgr", _file(encoder), pixel_format="BGR")
        yield Draft(f"{name}_to_grayscale", _file(encoder), pixel_format="Grayscale", special=name in _COLOUR)
    yield Draft("constant", _file(_COLOUR["ppm"]).constant(), pixel_format="RGB")
    yield Draft("reshaped", _file(_COLOUR["ppm"])).then(_file(partial(_png, colour=2, width=3)))


DECLARATIONS = [Operator("ImageDecoder", image_decoder, EXACT, cases)]
