"""A user's graph convolution, named by `graph_layer: module:Class`. docs/extending.md specifies the interface."""

import pkgutil
import sys
from pathlib import Path

import numpy as np
from torch import Tensor, nn

from gofa.errors import GofaError
from gofa.kernels.devices import upload
from gofa.kernels.indexing import Edges
from gofa.model.config import GofaConfig


def import_layer_class(name: str) -> type[nn.Module]:
    """Import `module:Class` from `sys.path` or the working directory. Raise GofaError unless it is an `nn.Module`."""
    if (working_directory := str(Path.cwd())) not in sys.path:
        sys.path.append(working_directory)
    try:
        layer_class = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError, SyntaxError) as error:
        raise GofaError(f"cannot import graph_layer {name}: {error}") from error
    if not (isinstance(layer_class, type) and issubclass(layer_class, nn.Module)):
        raise GofaError(f"graph_layer {name} is not a subclass of torch.nn.Module")
    return layer_class


def build_custom_layer(width: int, config: GofaConfig) -> nn.Module:
    """Instantiate `config.graph_layer`. Raise GofaError if it has state that a checkpoint would not store."""
    name = str(config.graph_layer)
    try:
        layer = import_layer_class(name)(width, config)
    except TypeError as error:
        raise GofaError(f"graph_layer {name} cannot be constructed from (width, config): {error}") from error
    if any(map(nn.parameter.is_lazy, layer.parameters())):
        raise GofaError(f"graph_layer {name} has lazy parameters; pass width as the input size instead of -1")
    if buffers := layer.state_dict().keys() - dict(layer.named_parameters(remove_duplicate=False)).keys():
        raise GofaError(
            f"graph_layer {name} has the buffer {min(buffers)}, but a checkpoint stores parameters only; "
            "make it a parameter, or register it with persistent=False if it is constant"
        )
    return layer


def run_custom_layer(layer: nn.Module, nodes: Tensor, edge_texts: Tensor, edges: Edges) -> Tensor:
    """Call `layer` in PyG's convention on `nodes` [N, K, D] and `edge_texts` [texts, K, D]. Return [N, K, D]."""
    indices = upload(np.stack((edges.source, edges.target, edges.text)), nodes.device)
    update = layer(nodes, indices[:2], edge_texts.index_select(0, indices[2]))
    if not isinstance(update, Tensor) or update.shape != nodes.shape:
        actual = list(update.shape) if isinstance(update, Tensor) else type(update).__name__
        raise GofaError(f"{type(layer).__name__}.forward must return a tensor of shape {[*nodes.shape]}, not {actual}")
    return update
