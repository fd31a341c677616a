"""Tiny random models in the folders that Hugging Face's libraries write, and real ones where they are cached."""

import pytest

from thoraxrl.data.phantoms import FINDINGS, describe

SHAPES = {
    "gpt2": {"n_embd": 32, "n_layer": 1, "n_head": 2, "resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0},
    "llama": {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2},
    "gemma2": {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "head_dim": 8, "sliding_window": 6},
    "bloom": {"hidden_size": 32, "n_layer": 1, "n_head": 2},
    "opt": {
        "hidden_size": 32,
        "ffn_dim": 32,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "word_embed_proj_dim": 16,
    },
    "mamba": {"hidden_size": 16, "num_hidden_layers": 1, "state_size": 4},
}


def language_model(folder, kind="gpt2"):
    import torch
    from tokenizers import ByteLevelBPETokenizer
    from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

    bpe = ByteLevelBPETokenizer()
    bpe.train_from_iterator([describe([]), describe(FINDINGS)], 350, 1, show_progress=False, special_tokens=["</s>"])
    PreTrainedTokenizerFast(tokenizer_object=bpe._tokenizer, eos_token="</s>").save_pretrained(folder)
    torch.manual_seed(0)
    special = dict.fromkeys(("bos_token_id", "eos_token_id", "pad_token_id"), 0)
    config = AutoConfig.for_model(kind, vocab_size=bpe.get_vocab_size(), **special, **SHAPES[kind])
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    return str(folder)


def cached(name):
    """`.ci/run` downloads them, since the tests have no network."""
    from huggingface_hub import try_to_load_from_cache

    if not isinstance(try_to_load_from_cache(name, "model.safetensors"), str):
        pytest.skip(f"{name} has not been downloaded")
    return name
