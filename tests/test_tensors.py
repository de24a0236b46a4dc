import ml_dtypes
import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import numpy_helper

from onnx_conform.support.errors import ConformError
from onnx_conform.values import dtypes
from onnx_conform.values.tensors import Tensor

NUMERIC = [dtype for dtype in dtypes.ALL if dtype is not dtypes.STRING]


def test_table_has_every_onnx_type():
    assert {dtype.code for dtype in dtypes.ALL} == set(onnx.TensorProto.DataType.values()) - {0}
    for dtype in dtypes.ALL:
        assert onnx.TensorProto.DataType.Name(dtype.code).lower() == dtype.onnx_name


def test_unknown_type_is_an_error():
    with pytest.raises(ConformError, match="type 99"):
        dtypes.by_code(99)


@pytest.mark.parametrize("dtype", NUMERIC, ids=str)
@pytest.mark.parametrize("shape", [(), (0, 3), (1,), (5,), (3, 3)])
def test_bytes_are_onnx_raw_data(dtype, shape):
    array = (np.arange(np.prod(shape, dtype=int)) % 3 + 1).astype(onnx.helper.tensor_dtype_to_np_dtype(dtype.code))
    array = array.reshape(shape)
    raw = Tensor.from_numpy(array).to_bytes()
    assert raw == numpy_helper.from_array(array).raw_data
    again = Tensor.from_bytes(dtype, shape, raw).to_numpy()
    assert (again.dtype, again.shape, again.tobytes()) == (array.dtype, shape, array.tobytes())


@pytest.mark.parametrize("dtype", [dtype for dtype in NUMERIC if not dtype.is_native], ids=str)
def test_every_code_decodes_as_in_ml_dtypes(dtype):
    codes = np.arange(2**dtype.bits).astype(dtype.storage)
    with np.errstate(invalid="ignore"):
        wanted = codes.view(getattr(ml_dtypes, dtype.numpy_name)).astype(np.float64)
    np.testing.assert_array_equal(Tensor(dtype, codes).numbers(), wanted)


def test_strings_are_length_prefixed_utf8():
    assert Tensor.from_numpy(np.array(["é", ""], object)).to_bytes() == b"\2\0\0\0\xc3\xa9\0\0\0\0"


@given(st.lists(st.text()))
def test_strings_round_trip(texts):
    raw = Tensor.from_numpy(np.array(texts, object)).to_bytes()
    assert Tensor.from_bytes(dtypes.STRING, (len(texts),), raw).data.tolist() == texts
    with pytest.raises(ValueError, match="length-prefixed"):
        Tensor.from_bytes(dtypes.STRING, (len(texts),), raw + b"\0")
