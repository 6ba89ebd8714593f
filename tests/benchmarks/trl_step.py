"""The peer of the whole-step benchmark: TRL's GRPOTrainer, timed on the work that a JSON file describes.

    python -m tests.benchmarks.trl_step WORK.json

WORK.json has model, prompts, group, new_tokens, steps, lora_rank and dtype, and may have micro_batch,
the number of samples in one backward pass (one group by default). Prompts get no chat template.
The last line printed is {"step_seconds": [...], "peak_bytes": N}.
"""

import json
import resource
import sys
import tempfile
import time
from pathlib import Path

import torch
from datasets import Dataset
from huggingface_hub import constants
from peft import LoraConfig
from transformers import TrainerCallback
from trl import GRPOConfig, GRPOTrainer


class StepTimer(TrainerCallback):
    """A step spans sampling, rewards, the backward passes and the optimiser's update."""

    def __init__(self):
        self.seconds = []

    def on_step_begin(self, *_, **__):
        self._start = time.perf_counter()

    def on_step_end(self, *_, **__):
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        self.seconds.append(time.perf_counter() - self._start)


def time_steps(work, folder):
    samples = len(work["prompts"]) * work["group"]
    micro_batch = work.get("micro_batch", work["group"])
    if samples % micro_batch:
        raise SystemExit(f"micro_batch must divide the {samples} samples of a step")

    def alternating_reward(completion_ids, **_):
        """Gives every group a signal, and makes sure that a step is the work asked for."""
        assert [len(ids) for ids in completion_ids] == [work["new_tokens"]] * samples
        return [float(index % 2) for index in range(samples)]

    config = GRPOConfig(
        output_dir=folder,
        max_steps=work["steps"],
        num_generations=work["group"],
        per_device_train_batch_size=micro_batch,
        gradient_accumulation_steps=samples // micro_batch,
        max_completion_length=work["new_tokens"],
        generation_kwargs={"min_new_tokens": work["new_tokens"]},
        beta=0.0,
        activation_checkpointing=False,
        disable_dropout=True,
        # As in Rollbook, the weights stay float32, and bfloat16 is for the arithmetic alone.
        model_init_kwargs={"dtype": "float32"},
        bf16=work["dtype"] == "bfloat16",
        use_cpu=not torch.cuda.is_available(),
        optim="adamw_torch_fused",
        lr_scheduler_type="constant",
        shuffle_dataset=False,
        save_strategy="no",
        logging_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    timer = StepTimer()
    prompts = Dataset.from_dict({"prompt": work["prompts"] * work["steps"]})
    rank = work["lora_rank"]
    adapters = LoraConfig(r=rank, lora_alpha=32, target_modules="all-linear") if rank else None
    GRPOTrainer(
        work["model"], alternating_reward, config, prompts, callbacks=[timer], peft_config=adapters
    ).train()
    return timer.seconds


def main():
    constants.HF_HUB_DISABLE_TELEMETRY = True  # TRL reports each trainer that is made.
    work = json.loads(Path(sys.argv[1]).read_bytes())
    with tempfile.TemporaryDirectory() as folder:
        seconds = time_steps(work, folder)
    peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    print(json.dumps({"step_seconds": seconds, "peak_bytes": peak_bytes}))


if __name__ == "__main__":
    main()
