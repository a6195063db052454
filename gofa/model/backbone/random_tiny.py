"""`random:tiny`: an untrained backbone that needs no download, for trying a pipeline out."""

import zlib
from typing import Any

import numpy as np
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

SHAPE = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2, "num_key_value_heads": 1}


def build_byte_tokenizer() -> Any:
    symbols = ["<s>", "</s>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    tokenizer = Tokenizer(models.BPE({symbol: index for index, symbol in enumerate(symbols)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 0)])
    return transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, bos_token="<s>", eos_token="</s>")


def build_tiny_backbone(dtype: torch.dtype, std: float = 0.15, **shape: int) -> tuple[Any, Any]:
    tokenizer = build_byte_tokenizer()
    config = transformers.LlamaConfig(
        **SHAPE | shape,
        vocab_size=len(tokenizer),
        num_hidden_layers=4,
        max_position_embeddings=32768,
        bos_token_id=0,
        eos_token_id=1,
    )
    with torch.random.fork_rng(devices=[]):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype)
    for name, weight in model.named_parameters():
        if weight.ndim == 2:
            # RandomState's stream is frozen, so checkpoints on this backbone outlive library upgrades.
            values = np.random.RandomState(zlib.crc32(name.encode())).normal(0, std, tuple(weight.shape))
            weight.data.copy_(torch.from_numpy(values).float())
    return model, tokenizer
