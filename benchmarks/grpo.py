"""A GRPO update of distilgpt2 with LoRA, against TRL's GRPOTrainer: 4 prompts, 8 samples each, 40 tokens.

Our prompt is the two views' 18 patches. TRL's is as many tokens of text, and its reward costs nothing.
"""

import queue
import threading

import torch

from benchmarks import writer
from benchmarks.measure import Job, Setting
from benchmarks.writer import TOKENS

MODEL, PROMPTS, SAMPLES, PROMPT_TOKENS, RANK, BETA = "distilbert/distilgpt2", 4, 8, 18, 16, 0.04
FUSED_GELU = "gelu_pytorch_tanh"


def our_step(setting: Setting) -> Job:
    stage = {"algorithm": "grpo", "batch_size": PROMPTS, "samples": SAMPLES, "beta": BETA}
    network = {"name": "language_model", "options": {"model": MODEL, "lora_rank": RANK}}
    return writer.our_rl_step(setting, {"backbone.frozen": True, "writer": network, "policy_gradient": stage})


def trl_step(setting: Setting) -> Job:
    """The trainer runs in a thread, and waits after each update for its next turn."""
    import datasets
    import peft
    import transformers
    import trl

    turns, done = queue.Queue(), queue.Queue()

    class InTurns(transformers.TrainerCallback):
        def on_step_end(self, *arguments: object, **options: object) -> None:
            done.put(None)
            turns.get()

    config = trl.GRPOConfig(
        str(setting.scratch / "trl"),
        per_device_train_batch_size=PROMPTS * SAMPLES,
        num_generations=SAMPLES,
        max_completion_length=TOKENS,
        generation_kwargs={"min_new_tokens": TOKENS},
        beta=BETA,
        use_cpu=setting.compute.device.type == "cpu",
        bf16=setting.compute.dtype == torch.bfloat16,
        optim="adamw_torch_fused",
        activation_checkpointing=False,  # TRL's default would cost it a second forward pass.
        disable_dropout=True,
        logging_strategy="no",
        save_strategy="no",
        report_to=[],
        disable_tqdm=True,
    )
    trainer = trl.GRPOTrainer(
        transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32, activation_function=FUSED_GELU),
        lambda completions, **_: [float(len(each)) for each in completions],
        config,
        datasets.Dataset.from_dict({"prompt": [" chest" * PROMPT_TOKENS] * 1000}),
        peft_config=peft.LoraConfig(r=RANK, lora_alpha=2 * RANK, target_modules="all-linear", task_type="CAUSAL_LM"),
        callbacks=[InTurns()],
    )

    def train() -> None:
        try:
            turns.get()
            trainer.train()
        except Exception as error:
            done.put(error)

    def step() -> None:
        turns.put(None)
        if error := done.get():
            raise error

    threading.Thread(target=train, daemon=True).start()
    return Job(step)
