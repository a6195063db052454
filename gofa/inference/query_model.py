"""The query model that a command uses: a server, a chat model from the Hub, or the model's own backbone.

Nothing heavy is imported or loaded until a question reaches the query model.
"""

from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gofa.provenance.record import wrap_record_errors
from gofa.query.requests import QUERY_GENERATION

if TYPE_CHECKING:
    import torch

    from gofa.query.answering import QueryModel


def load_query_model(model: Any, name: str | Path | None = None) -> "QueryModel | None":
    """Return the query model `name`: a Hub id, a directory or a server's address.

    Without `name`, `model` writes the queries if it was trained to. Otherwise there is no query model.
    """
    backbone, tuned_graphs = model.config.backbone, []
    if name is None:
        with wrap_record_errors():
            sources = [source for entry in model.record for source in entry["sources"]]
            tuned_graphs = [source["graph"] for source in sources if QUERY_GENERATION in source["task"]]
        if not tuned_graphs:
            return None
    elif str(name) != backbone:
        return create_query_model(str(name), model.device)
    from gofa.inference.local_query_model import LocalQueryModel

    if tuned_graphs:
        return LocalQueryModel("tuned decoder", model.load_network, tuned_graphs)
    return LocalQueryModel(backbone, lambda: model.load_network().get_plain_backbone())


@lru_cache(maxsize=2)
def create_query_model(name: str, device: "torch.device | None" = None) -> "QueryModel":
    """Raises `GofaError` at once if `name` is neither a server's address nor a model that can be found."""
    from gofa.inference.local_query_model import LocalQueryModel, check_model_exists, load_plain_decoder
    from gofa.query.endpoint import EndpointQueryModel, is_endpoint

    if is_endpoint(name):
        return EndpointQueryModel(name)
    check_model_exists(name)
    return LocalQueryModel(name, partial(load_plain_decoder, name, device))
