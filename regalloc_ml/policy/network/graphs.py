"""TFLite and ONNX graphs behind one interface. Each runs on one thread, since workers and compilers fill the cores."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any, Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from regalloc_ml.decisions.answers import ModelError
from regalloc_ml.support.extras import require

# The signature that LLVM calls.
SIGNATURE: Final = "action"


class Port(NamedTuple):
    """An input or an output: NumPy's name for its type, and its shape, with None for a free extent."""

    type: str
    shape: tuple[int | None, ...]

    def describe(self) -> str:
        return f"{self.type}[{', '.join('?' if extent is None else str(extent) for extent in self.shape)}]"


class Graph:
    inputs: dict[str, Port]
    # One output may have several names.
    outputs: dict[str, Port]

    def run(self, values: Mapping[str, NDArray[Any]], output: str) -> NDArray[Any]:
        raise NotImplementedError


@contextlib.contextmanager
def _blaming(runtime: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # ONNX Runtime's errors have no base of their own.
        raise ModelError(f"{runtime} cannot run the model: {' '.join(str(error).split()):.400}") from None


class LiteGraph(Graph):
    """`aliases` gives further names to outputs, by the name of the tensor."""

    def __init__(self, content: bytes, aliases: Mapping[str, str] | None = None) -> None:
        require("ai_edge_litert", "tflite", "a TFLite model or a frozen Keras model")
        from ai_edge_litert.interpreter import Interpreter, OpResolverType

        with _blaming("LiteRT"):
            # A delegate announces itself on standard error, and gains nothing on tensors this small.
            plain = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
            self._own = own = Interpreter(model_content=content, experimental_op_resolver_type=plain)
            own.allocate_tensors()
        self._inputs = {_bare(each["name"]): each for each in own.get_input_details()}
        tensors = {each["name"]: each for each in own.get_output_details()}
        self._outputs = {_bare(name): each for name, each in tensors.items()}
        self._outputs |= {alias: tensors[name] for name, alias in (aliases or {}).items() if name in tensors}
        for key in own.get_signature_list():
            # Conversion may number the tensors anew, but a signature keeps their names.
            named = own.get_signature_runner(key).get_output_details()
            if {each["name"] for each in named.values()} == tensors.keys():
                self._outputs |= named
        self.inputs, self.outputs = (
            {name: _lite_port(each) for name, each in details.items()}
            for details in (self._inputs, self._outputs)
        )
        self._shapes: list[tuple[int, ...]] | None = None

    def run(self, values: Mapping[str, NDArray[Any]], output: str) -> NDArray[Any]:
        own = self._own
        with _blaming("LiteRT"):
            if (shapes := [value.shape for value in values.values()]) != self._shapes:
                self._shapes = None
                for name, value in values.items():
                    own.resize_tensor_input(self._inputs[name]["index"], value.shape)
                own.allocate_tensors()
                self._shapes = shapes
            for name, value in values.items():
                own.set_tensor(self._inputs[name]["index"], value)
            own.invoke()
            result: NDArray[Any] = own.get_tensor(self._outputs[output]["index"])
        return result


def _bare(name: str) -> str:
    """The converter calls the input `mask` of the signature `action` `action_mask:0`."""
    return name.removesuffix(":0").removeprefix(f"{SIGNATURE}_").removeprefix("serving_default_")


def _lite_port(details: Mapping[str, Any]) -> Port:
    shape = (None if extent < 0 else int(extent) for extent in details["shape_signature"])
    return Port(np.dtype(details["dtype"]).name, tuple(shape))


class OnnxGraph(Graph):
    def __init__(self, content: bytes) -> None:
        require("onnxruntime", "onnx", "an ONNX model")
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        # Errors arrive as exceptions.
        options.log_severity_level = 4
        with _blaming("ONNX Runtime"):
            self._session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
        self.inputs = {each.name: _onnx_port(each) for each in self._session.get_inputs()}
        self.outputs = {each.name: _onnx_port(each) for each in self._session.get_outputs()}

    def run(self, values: Mapping[str, NDArray[Any]], output: str) -> NDArray[Any]:
        with _blaming("ONNX Runtime"):
            return np.asarray(self._session.run([output], values)[0])


def _onnx_port(node: Any) -> Port:
    name = node.type.removeprefix("tensor(").removesuffix(")")
    shape = (extent if isinstance(extent, int) else None for extent in node.shape)
    return Port({"float": "float32", "double": "float64"}.get(name, name), tuple(shape))
