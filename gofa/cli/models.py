"""Commands on checkpoints: convert and score."""

from pathlib import Path
from typing import Annotated, Any

import typer

from gofa.cli.options import with_loading
from gofa.cli.output import JsonFlag, ModelArgument, print_json
from gofa.errors import GofaError
from gofa.files import list_entries

app = typer.Typer()
SAMPLES_PER_CHUNK = 256


@app.command()
def convert(
    backbone: Annotated[
        str, typer.Option(help="The Mistral that the weights were trained on: a Hub id or a directory.")
    ],
    compressor: Annotated[Path, typer.Option(help="The ICAE compressor's safetensors file.")],
    weights: Annotated[Path, typer.Option(help="A GOFA .pth file.")],
    out: Annotated[Path, typer.Option(help="The checkpoint directory to write.")],
) -> None:
    """Turn published GOFA files into a checkpoint."""
    if list_entries(out.expanduser()):
        raise GofaError(f"{out} is not empty; choose a new directory")
    from gofa.api.gofa import Gofa
    from gofa.checkpoints.published import read_published

    stored = read_published(backbone, compressor, weights)
    model = Gofa.from_checkpoint(stored, dtype="bfloat16", device="cpu")
    model.to_checkpoint(dict(stored.weights)).write(out)
    config = model.config
    typer.echo(
        f"Wrote {out}: {config.num_memory_tokens} memory tokens, {config.num_graph_layers} graph layers, "
        f"decoder LoRA rank {config.decoder_lora.rank}",
        err=True,
    )


@app.command()
@with_loading
def score(
    model: ModelArgument,
    samples: Annotated[Path, typer.Argument(help="JSON Lines with nodes, edges and targets.")],
    max_length: Annotated[int | None, typer.Option(help="Tokens read of each text. Default: the model's.")] = None,
    *,
    loading: dict[str, Any],
    as_json: JsonFlag = False,
) -> None:
    """Print each sample's mean loss over its answer tokens."""
    from gofa.data.sample_files import read_samples

    loaded = read_samples(samples)
    from gofa.api.gofa import Gofa

    gofa = Gofa.from_pretrained(model, **loading, max_length=max_length)
    for start in range(0, len(loaded), SAMPLES_PER_CHUNK):
        for index, answers in enumerate(gofa.token_losses(loaded[start : start + SAMPLES_PER_CHUNK]), start):
            token_nll = [loss for answer in answers for loss in answer.token_nll.tolist()]
            loss = sum(token_nll) / len(token_nll)
            if as_json:
                print_json({"index": index, "loss": loss, "num_tokens": len(token_nll), "token_nll": token_nll})
            else:
                typer.echo(f"sample {index}: loss {loss:.4f} over {len(token_nll)} tokens")
