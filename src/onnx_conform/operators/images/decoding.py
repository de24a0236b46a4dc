"""ImageDecoder, for PNM, uncompressed BMP and PNG. Each decoder returns one grey or three RGB channels."""

import re
import struct
import zlib
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from onnx_conform.bounds.rules import EXACT
from onnx_conform.bounds.val import Val
from onnx_conform.operators.declare import Draft, Operator, Target, Trait
from onnx_conform.operators.factors import one_of, ranks
from onnx_conform.operators.inputs import Input, Random
from onnx_conform.operators.node import Node
from onnx_conform.support.errors import Unsupported
from onnx_conform.values import dtypes
from onnx_conform.values.tensors import Array, ceil_div

PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
PNG_CHANNELS = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}  # by colour type
# The first row, first column, row step and column step of each interlaced pass.
ADAM7 = ((0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2), (1, 0, 2, 1))
_OTHER_FORMATS = re.compile(rb"\xff\xd8|\xff\x4f|\0\0\0\x0cjP|II[*+]\0|MM\0[*+]|RIFF|P[7Ff]")
_PNM_NUMBER = re.compile(rb"(?:\s|#[^\r\n]*)+(\d+)")


def _samples(rows: Array, depth: int, count: int) -> Array:
    """The first `count` big-endian fields of `depth` bits in each row of bytes."""
    bits = np.unpackbits(rows.astype(np.uint8), axis=1)[:, : count * depth].reshape(len(rows), count, depth)
    return np.asarray(bits @ (1 << np.arange(depth)[::-1]))


def _rows(data: bytes, offset: int, height: int, stride: int) -> Array:
    return np.frombuffer(data, np.uint8, height * stride, offset).reshape(height, stride)


def _in_8_bits(node: Node, samples: Array, top: int) -> Array:
    node.silent(f"how samples from 0 to {top} are scaled", top != 255 and top not in (1, 3, 15))
    return (samples * 255 + top // 2) // top


def _pnm(node: Node, data: bytes) -> Array:
    kind, at, header = int(data[1:2]), 2, []
    for _ in range(2 if kind in (1, 4) else 3):
        if not (match := _PNM_NUMBER.match(data, at)):
            raise ValueError("the header is cut short")
        header.append(int(match[1]))
        at = match.end()
    width, height, top = [*header, 1][:3]
    count = width * (3 if kind in (3, 6) else 1)
    if kind <= 3:
        words = re.findall(rb"[01]" if kind == 1 else rb"\d+", re.sub(rb"#[^\r\n]*", b"", data[at:]))
        samples = np.array([int(word) for word in words[: height * count]]).reshape(height, count)
    else:
        depth = 1 if kind == 4 else 8 if top < 256 else 16
        samples = _samples(_rows(data, at + 1, height, ceil_div(count * depth, 8)), depth, count)
    node.silent("whether a PNM's maximum value is scaled to 255", kind not in (1, 4) and top != 255)
    return _in_8_bits(node, 1 - samples if kind in (1, 4) else samples, top).reshape(height, width, -1)


def _bmp(node: Node, data: bytes) -> Array:
    start, header, width, height, _, depth, compression = struct.unpack_from("<IIiiHHI", data, 10)
    if header < 40 or compression or depth == 16:
        raise Unsupported("the oracle does not know this kind of BMP")
    rows = _rows(data, start, abs(height), (width * depth + 31) // 32 * 4)[:: 1 if height < 0 else -1]
    if depth > 8:
        return _samples(rows, 8, width * depth // 8).reshape(len(rows), width, -1)[..., 2::-1]
    colours = struct.unpack_from("<I", data, 46)[0] or 2**depth
    return np.asarray(_rows(data, 14 + header, colours, 4)[_samples(rows, depth, width), 2::-1])


def png_prediction(kind: int, left: int, above: int, corner: int) -> int:
    paeth = min((left, above, corner), key=lambda byte: abs(left + above - corner - byte))
    return (0, left, above, (left + above) // 2, paeth)[kind]


def _unfiltered(lines: Array, pixel_bytes: int) -> Array:
    rows = [[0] * (pixel_bytes + lines.shape[1] - 1)]
    for kind, *line in lines.tolist():
        above, row = rows[-1], [0] * pixel_bytes
        for at, byte in enumerate(line):
            row.append((byte + png_prediction(kind, row[at], above[at + pixel_bytes], above[at])) % 256)
        rows.append(row)
    return np.array(rows)[1:, pixel_bytes:]


def _png_chunks(data: bytes) -> dict[bytes, bytes]:
    chunks: dict[bytes, bytes] = {}
    at = len(PNG_SIGNATURE)
    while b"IEND" not in chunks:
        size, name = struct.unpack_from(">I4s", data, at)
        if struct.unpack_from(">I", data, at + 8 + size)[0] != zlib.crc32(data[at + 4 : at + 8 + size]):
            raise ValueError("a checksum is wrong")
        chunks[name] = chunks.get(name, b"") + data[at + 8 : at + 8 + size]
        at += 12 + size
    return chunks


def _png(node: Node, data: bytes) -> Array:
    chunks = _png_chunks(data)
    width, height, depth, colour, _, _, interlaced = struct.unpack(">IIBBBBB", chunks[b"IHDR"])
    node.silent("what becomes of transparency", colour in (4, 6) or b"tRNS" in chunks)
    node.silent("whether colours are corrected", b"gAMA" in chunks or b"iCCP" in chunks)
    channels, stream, at = PNG_CHANNELS[colour], zlib.decompress(chunks[b"IDAT"]), 0
    image = np.zeros((height, width, channels), np.int64)
    for row, column, row_step, column_step in ADAM7 if interlaced else [(0, 0, 1, 1)]:
        if (part := image[row::row_step, column::column_step]).size:
            lines = _rows(stream, at, len(part), 1 + ceil_div(part[0].size * depth, 8))
            rows = _unfiltered(lines, max(1, channels * depth // 8))
            part[:] = _samples(rows, depth, part[0].size).reshape(part.shape)
            at += lines.size
    if colour == 3:
        return np.asarray(np.frombuffer(chunks[b"PLTE"], np.uint8).reshape(-1, 3)[image[..., 0]])
    return _in_8_bits(node, image[..., : 3 if channels > 2 else 1], 2**depth - 1)


def _decoded(node: Node, data: bytes) -> Array | None:
    if _OTHER_FORMATS.match(data):
        raise Unsupported("the oracle decodes only PNM, uncompressed BMP and PNG")
    for signature, decoder in ((rb"P[1-6]", _pnm), (rb"BM", _bmp), (re.escape(PNG_SIGNATURE), _png)):
        if re.match(signature, data):
            try:
                return decoder(node, data)
            except (ValueError, LookupError, struct.error, zlib.error):
                return None
    return None


def image_decoder(node: Node, stream: Val) -> Val:
    image, is_grey = _decoded(node, bytes(stream.integers())), node.pixel_format == "Grayscale"
    if image is None:
        node.silent_on_shape("what shape the empty matrix has")
        return Val.of(dtypes.U8, np.zeros((0, 0, 1 if is_grey else 3)))
    rgb = np.broadcast_to(image, (*image.shape[:2], 3))
    if is_grey:
        node.silent("how colours become grey", rgb != rgb[..., :1])
        return Val.of(dtypes.U8, (rgb @ np.array([[299], [587], [114]]) + 500) // 1000)
    return Val.of(dtypes.U8, rgb[..., ::-1] if node.pixel_format == "BGR" else rgb)


Encoder = Callable[[Random], bytes]
_HEIGHT, _WIDTH = 6, 11  # no row fills a whole number of words


def _pnm_file(random: Random, kind: int, top: int = 255, gap: str = "\n", width: int = _WIDTH) -> bytes:
    is_bitmap = kind in (1, 4)
    header = gap.join(map(str, [f"P{kind}", width, _HEIGHT, *([] if is_bitmap else [top])])) + "\n"
    samples = random.randint(0, 2 if is_bitmap else top + 1, (_HEIGHT, width * (3 if kind in (3, 6) else 1)))
    if kind <= 3:
        return (header + "".join(f"{sample}\n" for sample in samples.flat)).encode()
    if not is_bitmap:
        samples[0, :2] = 10, 32  # pixels that a careless parser skips as white space
    return header.encode() + (np.packbits(samples, axis=1) if is_bitmap else samples.astype(np.uint8)).tobytes()


def _bmp_file(random: Random, depth: int, height: int = _HEIGHT, width: int = _WIDTH) -> bytes:
    palette = b"".join(random.bytes(3) + b"\0" for _ in range(2**depth if depth <= 8 else 0))
    pixels, start = random.bytes((width * depth + 31) // 32 * 4 * abs(height)), 54 + len(palette)
    header = struct.pack("<2sIIIIiiHHII", b"BM", start + len(pixels), 0, start, 40, width, height, 1, depth, 0, 0)
    return header + bytes(16) + palette + pixels


def _stored(data: bytes) -> bytes:
    """A zlib stream without compression, whose bytes do not depend on the library's version."""
    block = struct.pack("<BHH", 1, len(data), len(data) ^ 0xFFFF) + data
    return b"\x78\x01" + block + struct.pack(">I", zlib.adler32(data))


def _png_file(random: Random, colour: int, depth: int = 8, interlaced: bool = False, width: int = _WIDTH) -> bytes:
    """Random bytes are valid under any filter; the rows take the five in turn."""
    lines: list[bytes] = []
    for row, column, row_step, column_step in ADAM7 if interlaced else [(0, 0, 1, 1)]:
        if size := ceil_div(len(range(column, width, column_step)) * PNG_CHANNELS[colour] * depth, 8):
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
    "png_colour": partial(_png_file, colour=2),
    "png_palette": partial(_png_file, colour=3),
    "ppm": partial(_pnm_file, kind=6),
    "bmp_24": partial(_bmp_file, depth=24),
}
_GREY: dict[str, Encoder] = {
    "png_grey": partial(_png_file, colour=0),
    "pgm": partial(_pnm_file, kind=5),
    "pbm": partial(_pnm_file, kind=4),
}
_VARIANTS: dict[str, Encoder] = {
    "png_interlaced": partial(_png_file, colour=2, interlaced=True),
    "png_interlaced_one_column": partial(_png_file, colour=2, interlaced=True, width=1),
    **{f"png_palette_{depth}": partial(_png_file, colour=3, depth=depth) for depth in (1, 2, 4)},
    **{f"png_grey_{depth}": partial(_png_file, colour=0, depth=depth) for depth in (1, 2, 4)},
    **{f"{name}_text": partial(_pnm_file, kind=kind) for kind, name in enumerate(("pbm", "pgm", "ppm"), 1)},
    "ppm_comments": partial(_pnm_file, kind=6, gap="\n# 7 7\n "),
    **{f"bmp_{depth}": partial(_bmp_file, depth=depth) for depth in (1, 4, 8, 32)},
    "bmp_top_down": partial(_bmp_file, depth=24, height=-_HEIGHT),
    "bmp_one_pixel": partial(_bmp_file, depth=24, height=1, width=1),
}
_UNSETTLED: dict[str, Encoder] = {
    "png_alpha": partial(_png_file, colour=6),
    "png_grey_alpha": partial(_png_file, colour=4),
    "png_16_bits": partial(_png_file, colour=2, depth=16),
    "pgm_up_to_100": partial(_pnm_file, kind=5, top=100),
    "png_cut_short": lambda random: _png_file(random, 2)[:60],
    "not_an_image": lambda random: b"not an image",
}


def cases(t: Target) -> Iterator[Draft]:
    for name, encoder in (_COLOUR | _GREY | _VARIANTS | _UNSETTLED).items():
        yield Draft(name, _file(encoder), special=name in _UNSETTLED)
    for name, encoder in (_COLOUR | _GREY).items():
        yield Draft(f"{name}_to_bgr", _file(encoder), pixel_format="BGR")
        yield Draft(f"{name}_to_grayscale", _file(encoder), pixel_format="Grayscale", special=name in _COLOUR)
    yield Draft("constant", _file(_COLOUR["ppm"]).constant(), pixel_format="RGB")
    yield Draft("reshaped", _file(_COLOUR["ppm"])).then(_file(partial(_png_file, colour=2, width=3)))


DECLARATIONS = [
    Operator(
        "ImageDecoder",
        image_decoder,
        EXACT,
        cases,
        factors=[ranks(1, 1), one_of("pixel_format", "RGB", "BGR", "Grayscale")],
        traits=Trait.SHAPED_BY_ITS_DATA,
    )
]
