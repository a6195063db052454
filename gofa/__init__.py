"""GOFA graph-language models (arXiv:2407.09709)."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gofa.registry import register_graph_methods

if TYPE_CHECKING:
    from gofa.api.gofa import Gofa
    from gofa.data.sample import Sample, Target
    from gofa.errors import GofaError
    from gofa.graphs import Graph
    from gofa.model.config import GofaConfig

__all__ = ["Gofa", "GofaConfig", "GofaError", "Graph", "Sample", "Target"]

# Imported on first use, so that commands without a model don't wait for torch.
_MODULES = {
    "Gofa": "gofa.api.gofa",
    "GofaConfig": "gofa.model.config",
    "GofaError": "gofa.errors",
    "Graph": "gofa.graphs",
    "Sample": "gofa.data.sample",
    "Target": "gofa.data.sample",
}

register_graph_methods(
    update="gofa.ingestion.updating.update_graph",
    load="gofa.ingestion.loading.load_source",
    from_records="gofa.ingestion.readers.objects.from_records",
    from_networkx="gofa.ingestion.readers.objects.from_networkx",
    from_pyg="gofa.ingestion.readers.pyg.from_pyg",
    from_conversations="gofa.ingestion.readers.chats.build_chats",
    query="gofa.query.execution.run_query",
)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'gofa' has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)
