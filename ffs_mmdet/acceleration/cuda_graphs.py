"""Replays a function's GPU kernels from a CUDA graph, with one graph per set of input shapes."""

import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import TreeSpec, tree_flatten, tree_leaves, tree_unflatten

_MAX_GRAPH_COUNT = 512
# A replay runs no Python code, so other classes could depend on host state that it would miss.
_KNOWN_PACKAGES = frozenset(
    {"abc", "builtins", "torch", "mmcv", "mmdet", "mmengine", "FrEIA", "ffs_mmdet", "ffs_baselines"}
)


def has_known_class(instance: object) -> bool:
    """Whether all of the instance's classes are from this project or from its libraries."""
    return all(
        cls.__module__.partition(".")[0] in _KNOWN_PACKAGES for cls in type(instance).__mro__
    )


class _Graph(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    outputs: list[Tensor]
    output_structure: TreeSpec
    storages: list[torch.UntypedStorage]  # those that the graph reads and did not allocate


class GraphCache:
    """The graphs of one function, which must map nested tensors to nested tensors.

    The function must not synchronize with the device. Its second call with the same shapes is
    captured, and later calls are replayed. All graphs share their memory.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._state: object = None
        self.clear()

    def __len__(self) -> int:
        return len(self._graphs)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """A copy is empty, since the graphs point to the original's weights."""
        return GraphCache, ()

    def clear(self) -> None:
        with self._lock:
            self._graphs: dict[Hashable, _Graph] = {}
            self._seen_signatures: set[Hashable] = set()
            self._buffers: dict[Hashable, Tensor] = {}

    def run[T](self, function: Callable[..., T], arguments: Sequence[Any], state: object) -> T:
        """Return `function(*arguments)`. A change of `state` discards all graphs."""
        leaves, structure = tree_flatten(arguments)
        tensors = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
        if not tensors[0].is_cuda:
            return function(*arguments)
        signature = tuple((x.shape, x.dtype) if isinstance(x, Tensor) else x for x in leaves)
        with self._lock, torch.cuda.device_of(tensors[0]):
            if state != self._state:
                self.clear()
                self._state = state
            if graph := self._graphs.get(signature):
                torch._foreach_copy_(graph.inputs, tensors)
                graph.graph.replay()
                outputs = [output.clone() for output in graph.outputs]
                return tree_unflatten(outputs, graph.output_structure)
            # This also fills the caches of constants, which a capture would leave uncomputed.
            result = function(*arguments)
            if signature in self._seen_signatures and self._has_capacity():
                self._graphs[signature] = self._capture(function, leaves, structure, result)
            self._seen_signatures.add(signature)
            return result

    def _has_capacity(self) -> bool:
        """Graphs need as much memory again as the calls without one."""
        has_memory = torch.cuda.mem_get_info()[0] > 2 * torch.cuda.max_memory_allocated()
        return has_memory and len(self._graphs) < _MAX_GRAPH_COUNT

    def _capture(
        self,
        function: Callable[..., object],
        leaves: list[Any],
        structure: TreeSpec,
        result: object,
    ) -> _Graph:
        if not self._graphs:
            self._pool, self._stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream()
        leaves = [
            self._get_buffer(("input", index), leaf) if isinstance(leaf, Tensor) else leaf
            for index, leaf in enumerate(leaves)
        ]
        examples, output_structure = tree_flatten(result)
        outputs = [self._get_buffer(("output", index), x) for index, x in enumerate(examples)]
        graph, recorder = torch.cuda.CUDAGraph(), _StorageRecorder()
        # The data loader's thread pins memory meanwhile.
        with torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"):
            with recorder:
                values = tree_leaves(function(*tree_unflatten(leaves, structure)))
            torch._foreach_copy_(outputs, values)
        inputs = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
        return _Graph(graph, inputs, outputs, output_structure, recorder.external_storages)

    @torch.inference_mode(False)
    def _get_buffer(self, position: Hashable, example: Tensor) -> Tensor:
        """Return a tensor like `example`, in memory that all graphs use at this position."""
        capacity = 1 << example.numel().bit_length()
        key = (position, example.dtype, capacity)
        if key not in self._buffers:
            self._buffers[key] = example.new_empty(capacity)
        strides = torch.empty_like(example, device="meta").stride()
        return self._buffers[key].as_strided(example.shape, strides)


class _StorageRecorder(TorchDispatchMode):
    """Collects the storages from outside a capture, which a cache could otherwise free."""

    def __init__(self) -> None:
        super().__init__()
        self.external_storages: list[torch.UntypedStorage] = []
        self._addresses: set[int] = set()

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """By default, torch would spend seconds importing the compiler."""
        return False

    def __torch_dispatch__(
        self, operator: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        self.external_storages += self._find_new_storages((args, kwargs))
        result = operator(*args, **(kwargs or {}))
        self._find_new_storages(result)
        return result

    def _find_new_storages(self, values: object) -> list[torch.UntypedStorage]:
        storages = [x.untyped_storage() for x in tree_leaves(values) if isinstance(x, Tensor)]
        storages = [storage for storage in storages if storage.data_ptr() not in self._addresses]
        self._addresses.update(storage.data_ptr() for storage in storages)
        return storages
