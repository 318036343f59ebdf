"""Serialisation of ONNX graphs. The `onnx` package would add 24 MB for a few protobuf fields."""

import struct

import numpy as np

_TENSOR_TYPES = {"float32": 1, "uint8": 2, "int8": 3, "int64": 7}
_CONTRIB_DOMAIN = "com.microsoft"
_EXTERNAL_DATA_LOCATION = 1


class OnnxGraph:
    """Builds an ONNX model whose inputs, `input_names`, all have the type `dtype`."""

    def __init__(self, *input_names: str, dtype: str = "float32") -> None:
        self._fields = [
            _encode_field(2, "graph"),
            *(_encode_field(11, _encode_value_info(name, dtype)) for name in input_names),
        ]
        # Pass these to `create_session` with the serialised model.
        self.external_tensors: dict[str, np.ndarray] = {}

    def add_node(
        self, operator: str, *inputs: str | np.ndarray, **attributes: float | tuple[int, ...]
    ) -> str:
        """Add a node and return the name of its output.

        An input is a value's name or a constant array. Prefix `operator` with "." if it is one of
        ONNX Runtime's contrib operators.
        """
        names = [
            self._add_constant(value) if isinstance(value, np.ndarray) else value
            for value in inputs
        ]
        output = self._generate_name()
        node = [_encode_field(1, name) for name in names]
        node += [_encode_field(2, output), _encode_field(4, operator.lstrip("."))]
        node += [_encode_field(7, _CONTRIB_DOMAIN)] * operator.startswith(".")
        node += [_encode_field(5, _encode_attribute(*item)) for item in attributes.items()]
        self._fields.append(_encode_field(1, b"".join(node)))
        return output

    def serialise_model(self, *outputs: str) -> bytes:
        """Return the serialised model, with the float32 values named in `outputs` as outputs."""
        graph = b"".join(
            [*self._fields, *(_encode_field(12, _encode_value_info(name)) for name in outputs)]
        )
        opsets = [_encode_field(2, 17), _encode_field(1, _CONTRIB_DOMAIN) + _encode_field(2, 1)]
        return b"".join(
            [
                _encode_field(1, 8),
                *(_encode_field(8, opset) for opset in opsets),
                _encode_field(7, graph),
            ]
        )

    def add_external_tensor(self, values: np.ndarray) -> str:
        """Add a constant that is stored outside the serialised model, which is limited to 2 GB."""
        location = _encode_field(13, _encode_field(1, "location") + _encode_field(2, "memory"))
        name = self._add_tensor(values, location + _encode_field(14, _EXTERNAL_DATA_LOCATION))
        self.external_tensors[name] = np.ascontiguousarray(values)
        return name

    def _add_constant(self, values: np.ndarray) -> str:
        return self._add_tensor(values, _encode_field(9, values.tobytes()))

    def _add_tensor(self, values: np.ndarray, data_fields: bytes) -> str:
        name = self._generate_name()
        tensor = [_encode_field(1, size) for size in values.shape]
        tensor += [_encode_field(2, _TENSOR_TYPES[values.dtype.name]), _encode_field(8, name)]
        self._fields.append(_encode_field(5, b"".join([*tensor, data_fields])))
        return name

    def _generate_name(self) -> str:
        return f"v{len(self._fields)}"


def _encode_attribute(name: str, value: float | tuple[int, ...]) -> bytes:
    if isinstance(value, tuple):
        content, attribute_type = b"".join(_encode_field(8, item) for item in value), 7
    elif isinstance(value, float):
        content, attribute_type = _encode_field(2, value), 1
    else:
        content, attribute_type = _encode_field(3, value), 2
    return _encode_field(1, name) + content + _encode_field(20, attribute_type)


def _encode_value_info(name: str, dtype: str = "float32") -> bytes:
    return _encode_field(1, name) + _encode_field(
        2, _encode_field(1, _encode_field(1, _TENSOR_TYPES[dtype]))
    )


def _encode_field(field_number: int, value: float | str | bytes) -> bytes:
    if isinstance(value, int):
        return _encode_varint(field_number << 3) + _encode_varint(value)
    if isinstance(value, float):
        return _encode_varint(field_number << 3 | 5) + struct.pack("<f", value)
    content = value.encode() if isinstance(value, str) else value
    return _encode_varint(field_number << 3 | 2) + _encode_varint(len(content)) + content


def _encode_varint(number: int) -> bytes:
    return (
        bytes([number])
        if number < 128
        else bytes([number & 127 | 128]) + _encode_varint(number >> 7)
    )
