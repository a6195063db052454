import torch
from torch.nn.functional import kl_div

from gofa import Sample, Target
from gofa.model.batching.plans import Batch
from gofa.model.distillation import compute_distillation_losses
from tests import tiny
from tests.oracle import Oracle, use_stock_model


def test_distillation_losses_equal_divergence_from_backbone_reading_the_text():
    model = tiny.build_tiny_model(direct_readout=False)
    model.set_trainable(["compressor"])
    sample = Sample(["Lyon lies on"], [], [Target(0, "", "the Rhone", task="continuation")])
    actual = compute_distillation_losses(model, Batch.from_samples([model.tokenize(sample)]))

    oracle = Oracle(model)
    text, answer = oracle.encode_text("Lyon lies on"), oracle.embed_tokens(oracle.encode_text("the Rhone"))
    contexts = {
        "decoder_lora": oracle.map_to_decoder_input(oracle.memory(sample)[0], text),
        None: oracle.embed_tokens(model.prompt_format.text_start + text),
    }
    log_probabilities = []
    for adapter, context in contexts.items():
        with use_stock_model(model, adapter, "eager") as language_model:
            logits = language_model(inputs_embeds=torch.cat((context, answer))[None]).logits[0]
        log_probabilities.append(logits[len(context) - 1 :].log_softmax(-1))
    expected = kl_div(log_probabilities[0], log_probabilities[1].detach(), reduction="none", log_target=True).sum(-1)
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)
    gradients = [tiny.compute_gradients(model, losses.sum()) for losses in (actual, expected)]
    torch.testing.assert_close(*gradients, atol=2e-3, rtol=1e-2)
