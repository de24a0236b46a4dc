"""The blocks that exporters emit for transformers and recurrent cells."""

from onnx_conform.patterns.operands import END, Operand, between, data, index, ints, number, numbers, weights, whole
from onnx_conform.patterns.pattern import pattern
from onnx_conform.values.dtypes import BOOL, I64

_HEADS = data("B H S E", 0.2, 1)
_QKV: dict[str, Operand] = {"q": _HEADS, "k": _HEADS, "v": _HEADS}
_SQUARE, _ROW = weights("4 4", 0.1, 0.6), weights("4", 0.1, 0.6)
_EMBEDDINGS = f"""shape = Shape(ids); length = Gather<axis=0>(shape, step); limit = Cast<to={I64.code}>(length)
    row = Range(start, limit, step); rows = Unsqueeze<axes=[0]>(row); shape2 = Shape(ids); at = Expand(rows, shape2)
    word = Gather(words, ids); place = Gather(places, at); segment = Gather(segments, kinds)
    placed = Add(word, place); x = Add(placed, segment)"""
_TABLES = {
    "ids": whole(0, 6, "B S"),
    "kinds": whole(0, 1, "B S"),
    "words": weights("7 4"),
    "places": weights("5 4"),
    "segments": weights("2 4"),
    "start": index(0),
    "step": index(1),
}


def _head(name: str, perm: str) -> str:
    return (
        f"{name}_p = MatMul(n, w{name}); {name}_a = Add({name}_p, b{name}); {name}_r = Reshape({name}_a, apart);"
        f"{name} = Transpose<perm=[{perm}]>({name}_r)"
    )


PATTERNS = [
    pattern(
        "masked_attention",
        """kt = Transpose<perm=[0, 1, 3, 2]>(k); scores = MatMul(q, kt); scaled = Mul(scores, scale)
        masked = Add(scaled, mask); p = Softmax<axis=-1>(masked); y = MatMul(p, v)""",
        scale=number(0.75),
        mask=data("B 1 S S"),
        **_QKV,
        B=1,
    )
    .near("unmasked", "p = Softmax<axis=-1>(scaled)")
    .near("over_the_queries", "p = Softmax<axis=-2>(masked)")
    .near("mask_is_scaled_too", "masked = Add(scores, mask); scaled = Mul(masked, scale); p = Softmax<axis=-1>(scaled)")
    .near("operands_scaled", "qs = Mul(q, scale); ks = Mul(kt, scale); scaled = MatMul(qs, ks)")
    .near(
        "boolean_mask",
        "masked = Where(mask, scaled, hidden)",
        mask=numbers("S S", 1, 0, 1, 1).of(BOOL).fed(),
        hidden=number(-1e4),
    )
    .near(
        "row_wholly_hidden",
        "masked = Where(mask, scaled, hidden)",
        mask=numbers("S 1", 1, 0, 1).of(BOOL).fed(),
        hidden=number(-1e4),
    )
    .near(
        "causal",
        "ones = Expand(hidden, square); mask = Trilu(ones, one)",
        hidden=number(-1e4),
        square=ints("S", "S"),
        one=index(1),
    )
    .near("mask_widens_the_batch", mask=data("2 1 S S"))
    .near("shared_keys", k=data("B 1 S E"), v=data("B 1 S E"))
    .near(
        "cached_keys",
        "keys = Concat<axis=2>(past, k); kt = Transpose<perm=[0, 1, 3, 2]>(keys); y_keys = Identity(keys)",
        past=data("B H 2 E"),
        k=data("B H 1 E"),
    ),
    pattern(
        "bert_attention",
        f"""mean = ReduceMean<axes=[-1]>(x); d = Sub(x, mean); square = Pow(d, two)
        variance = ReduceMean<axes=[-1]>(square); padded = Add(variance, epsilon); deviation = Sqrt(padded)
        unit = Div(d, deviation); sized = Mul(unit, scale); n = Add(sized, bias)
        {_head("q", "0, 2, 1, 3")}; {_head("k", "0, 2, 3, 1")}; {_head("v", "0, 2, 1, 3")}
        m1 = Unsqueeze<axes=[1]>(mask); m2 = Unsqueeze<axes=[2]>(m1); seen = Cast<to=$T>(m2)
        unseen = Sub(one, seen); penalty = Mul(unseen, hidden)
        scores = MatMul(q, k); scaled = Div(scores, root); masked = Add(scaled, penalty); p = Softmax<axis=3>(masked)
        mixed = MatMul(p, v); t = Transpose<perm=[0, 2, 1, 3]>(mixed); joined = Reshape(t, together)
        o = MatMul(joined, wo); biased = Add(o, bo); y = Add(biased, n)""",
        x=data("B S 4"),
        mask=numbers("B S", 1, 1, 0, 1).of(I64).fed(),
        scale=_ROW,
        bias=_ROW,
        wq=_SQUARE,
        wk=_SQUARE,
        wv=_SQUARE,
        wo=_SQUARE,
        bq=_ROW,
        bk=_ROW,
        bv=_ROW,
        bo=_ROW,
        apart=ints(0, 0, 2, 2),
        together=ints(0, 0, 4),
        two=number(2),
        epsilon=number(0.125),
        one=number(1),
        hidden=number(-10000),
        root=number(2**0.5),
        B=2,
        S=2,
        symbolic="B S",
        opset=11,  # onnxruntime does not fuse the newer spellings
    )
    .near(
        "in_opset_17",
        "n = LayerNormalization(x, scale, bias); m2 = Unsqueeze(mask, axes)",
        axes=ints(1, 2),
        opset=17,
    )
    .near("after_embeddings", _EMBEDDINGS, **_TABLES)
    .near("after_embeddings_of_negative_ids", _EMBEDDINGS, **_TABLES | {"ids": whole(-7, -1, "B S")})
    .near("after_embeddings_in_reverse", _EMBEDDINGS + "; back = Neg(at); place = Gather(places, back)", **_TABLES)
    .near("mask_has_gaps", mask=numbers("B S", 0, 1, 1, 0, 1).of(I64).fed(), S=3)
    .near("mask_is_fractional", mask=numbers("B S", 1, 0.9999, 0, 1).fed())
    .near("mild_mask", hidden=number(-1))
    .near("mask_on_the_queries", "m2 = Unsqueeze<axes=[3]>(m1)")
    .near("other_scale", root=number(0.25))
    .near("heads_in_another_order", "t = Transpose<perm=[0, 2, 3, 1]>(mixed)"),
    pattern(
        "rotary_by_halves",
        """a = Slice(x, zero, middle, axes); b = Slice(x, middle, end, axes); n = Neg(b); turned = Concat<axis=-1>(n, a)
        along = Mul(x, cos); across = Mul(turned, sin); y = Add(along, across)""",
        x=data("B H S 4"),
        cos=between(-1, 1, "B 1 S 4"),
        sin=between(-1, 1, "B 1 S 4"),
        zero=ints(0),
        middle=ints(2),
        end=ints(END),
        axes=ints(3),
        B=1,
    )
    .near(
        "from_angles",
        """both = Concat<axis=-1>(angles, angles); c = Cos(both); s = Sin(both)
          cos = Unsqueeze(c, heads); sin = Unsqueeze(s, heads)""",
        angles=data("B S 2"),
        heads=ints(1),
        opset=23,
    )
    .near("unequal_halves", middle=ints(1))
    .near("other_sign", "n = Neg(a); turned = Concat<axis=-1>(b, n)"),
    pattern(
        "gated_mlp",
        "g = MatMul(x, gate); s = Sigmoid(g); a = Mul(g, s); u = MatMul(x, up); m = Mul(a, u); y = MatMul(m, down)",
        x=data("B S D"),
        gate=weights("D F"),
        up=weights("D F"),
        down=weights("F D"),
        B=2,
    )
    .near("one_product", "both = MatMul(x, up); g, u = Split<axis=-1, num_outputs=2>(both)", up=weights("D 2*F"))
    .near("gate_crossed", "a = Mul(u, s); m = Mul(a, g)"),
    pattern(
        "repeated_heads",
        "u = Unsqueeze(x, axes); e = Expand(u, wide); r = Reshape(e, flat); y = MatMul(q, r)",
        x=data("1 2 E S"),
        axes=ints(2),
        wide=ints(1, 2, 2, "E", "S"),
        flat=ints(1, 4, "E", "S"),
        q=data("1 4 S E"),
    ).near("tiled", axes=ints(1)),
    pattern(
        "spelt_lstm_cell",
        """xh = Concat<axis=1>(x, h); p = MatMul(xh, w); gates = Add(p, b)
        i, g, f, o = Split<axis=1, num_outputs=4>(gates)
        si = Sigmoid(i); tg = Tanh(g); biased = Add(f, one); sf = Sigmoid(biased); so = Sigmoid(o)
        kept = Mul(sf, c); new = Mul(si, tg); y_c = Add(kept, new); tc = Tanh(y_c); y = Mul(so, tc)""",
        x=data("B D"),
        h=data("B D"),
        c=data("B D"),
        w=weights("2*D 4*D", 0.1, 0.5),
        b=weights("4*D"),
        one=number(1),
    )
    .near("gates_in_another_order", "si = Sigmoid(o); so = Sigmoid(i)")
    .near("other_activation", "tg = Relu(g)"),
    pattern(
        "spelt_gru_cell",
        """xh = Concat<axis=1>(x, h); p = MatMul(xh, w); a = Add(p, b); gates = Sigmoid(a)
        r, z = Split<axis=1, num_outputs=2>(gates); rh = Mul(r, h); xr = Concat<axis=1>(x, rh)
        p2 = MatMul(xr, w2); a2 = Add(p2, b2); t = Tanh(a2)
        rest = Sub(one, z); new = Mul(rest, t); kept = Mul(z, h); y = Add(new, kept)""",
        x=data("B D"),
        h=data("B D"),
        w=weights("2*D 2*D", 0.1, 0.5),
        b=weights("2*D"),
        w2=weights("2*D D", 0.1, 0.5),
        b2=weights("D"),
        one=number(1),
    ).near("one_gate_for_both", "rh = Mul(z, h)"),
]
