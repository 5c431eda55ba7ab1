"""Stand-ins for libcudart and for the two generations of TensorRT's Python runtime, over onnxruntime."""

import ctypes
import json
from types import SimpleNamespace

import numpy as np
import onnxruntime


class Cuda:
    def __init__(self):
        self.blocks = {}

    def cudaMalloc(self, reference, size):
        block = ctypes.create_string_buffer(size.value)
        reference._obj.value = ctypes.addressof(block)
        self.blocks[ctypes.addressof(block)] = block
        return 0

    def cudaMemcpy(self, destination, source, size, direction):
        on_device = {1: destination, 2: source}[direction]
        assert size.value <= len(self.blocks[on_device.value])
        ctypes.memmove(destination, source, size.value)
        return 0

    def cudaFree(self, pointer):
        del self.blocks[pointer.value]

    def cudaDeviceSynchronize(self):
        return 0


class Engine:
    """Also its own execution context."""

    def __init__(self, model, cuda):
        self.session, self.cuda = onnxruntime.InferenceSession(model), cuda
        self.inputs = {each.name: each for each in self.session.get_inputs()}
        self.outputs = {each.name: each for each in self.session.get_outputs()}
        self.declared = {
            name: tuple(size if isinstance(size, int) else -1 for size in each.shape)
            for name, each in (self.inputs | self.outputs).items()
        }
        self.shapes, self.addresses, self.allocators = dict(self.declared), {}, {}

    def create_execution_context(self):
        return self

    def _run(self):
        feed = {}
        for name, each in self.inputs.items():
            declared = {"tensor(float)": np.float32, "tensor(int64)": np.int64}[each.type]
            block, count = self.cuda.blocks[self.addresses[name]], int(np.prod(self.shapes[name]))
            bound = np.frombuffer(block, self.bound(np.dtype(declared)), count)
            feed[name] = bound.reshape(self.shapes[name]).astype(declared)
        for name, array in zip(self.outputs, self.session.run(None, feed), strict=True):
            data = array.astype(self.bound(array.dtype)).tobytes()
            if allocator := self.allocators.get(name):
                self.addresses[name] = allocator.reallocate_output(name, 0, len(data), 256)
                allocator.notify_shape(name, array.shape)
            self.cuda.blocks[self.addresses[name]][: len(data)] = data
        return True


class ByIndex(Engine):
    num_bindings = property(lambda self: len(self.shapes))

    def bound(self, dtype):
        return np.int32 if dtype == np.int64 else dtype

    def get_binding_name(self, index):
        return list(self.shapes)[index]

    def is_shape_binding(self, index):
        return False

    def get_binding_shape(self, index):
        return self.shapes[self.get_binding_name(index)]

    def set_binding_shape(self, index, shape):
        self.shapes[self.get_binding_name(index)] = shape
        return True

    def execute_v2(self, addresses):
        self.addresses = dict(zip(self.shapes, addresses, strict=True))
        return self._run()


class ByName(Engine):
    def bound(self, dtype):
        return dtype

    def set_input_shape(self, name, shape):
        self.shapes[name] = shape
        return True

    def get_tensor_location(self, name):
        return "device"

    def get_tensor_shape(self, name):
        return self.shapes[name]

    def set_tensor_address(self, name, address):
        self.addresses[name] = address

    def set_output_allocator(self, name, allocator):
        self.allocators[name] = allocator

    def execute_async_v3(self, stream):
        return self._run()


class Logger:
    WARNING = 2

    def __init__(self, severity):
        self.severity = severity


def tensorrt(kind, folder, cuda):
    """The module. It loads the engines that the fake trtexec saves."""
    runtime = SimpleNamespace(
        deserialize_cuda_engine=lambda data: kind(folder / json.loads(data)["model"], cuda)
    )
    newer = {
        "IOutputAllocator": type("IOutputAllocator", (), {}),
        "TensorLocation": SimpleNamespace(HOST="host"),
    }
    return SimpleNamespace(
        Logger=Logger,
        init_libnvinfer_plugins=lambda logger, namespace: True,
        Runtime=lambda logger: runtime,
        **(newer if kind is ByName else {}),
    )
