"""The pre-trained generator's peers: transformers, peft and TRL, set up to be as fast as they can.

They get the same base, adapters and number format as rlcap, and the same pixels: one picture for
each photo, without tiles. There is no gradient checkpointing, logging or saving.
"""

import time
from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import peft
import torch
import transformers
from torch import Tensor
from transformers.image_utils import load_image

from benchmarks.timing import finish_gpu_work

_LOADERS_ON_A_GPU = 8  # processes. On a CPU they would only take the model's cores.


class Peer:
    """`adapters` is a folder in peft's format. `length` is the most tokens in a caption."""

    def __init__(
        self,
        base: Path,
        adapters: Path,
        prompt: str,
        length: int,
        device: torch.device,
        dtype: torch.dtype,
    ) -> None:
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        self._length, self._device, self._dtype = length, device, dtype
        self._processor = transformers.AutoProcessor.from_pretrained(base)
        images = self._processor.image_processor
        images.do_image_splitting = images.do_resize = False
        model = transformers.AutoModelForImageTextToText.from_pretrained(base, dtype=dtype)
        self.model = peft.PeftModel.from_pretrained(model, adapters, is_trainable=True).to(device)
        self._prompt = prompt
        self._search = {"num_beams": 3, "length_penalty": 0.0, "early_stopping": True}
        self._search |= {"max_new_tokens": length, "do_sample": False}

    def merged(self) -> Peer:
        """For inference, the adapters are folded into the base."""
        self.model = self.model.merge_and_unload().eval()
        return self

    def finetune(
        self, paths: Sequence[str], captions: Sequence[Sequence[str]], photos_per_step: int
    ) -> float:
        """One pass of `SFTTrainer` over every caption. Returns the seconds of a step."""
        import trl

        rows = [
            {"image": path, "prompt": self._chat(), "completion": _answer(text)}
            for path, texts in zip(paths, captions, strict=True)
            for text in texts
        ]
        size = len(rows) * photos_per_step // len(paths)
        options = {"max_length": None, "train_sampling_strategy": "sequential"}
        return self._train(trl.SFTTrainer, trl.SFTConfig, rows, size, options)

    def policy(
        self,
        paths: Sequence[str],
        reward: Callable[[int, str], float],
        photos_per_step: int,
        samples: int,
        temperature: float,
    ) -> float:
        """One pass of `GRPOTrainer`. `reward` takes a photo's place in `paths`, and a caption."""
        import trl

        def rewards(completions: list, place: list[int], **_: Any) -> list[float]:
            return list(
                map(reward, place, (each[0]["content"] for each in completions), strict=True)
            )

        rows = [{"image": path, "prompt": self._chat(), "place": n} for n, path in enumerate(paths)]
        options = {"num_generations": samples, "max_completion_length": self._length}
        options |= {"temperature": temperature, "beta": 0.0, "shuffle_dataset": False}
        size = photos_per_step * samples
        return self._train(
            trl.GRPOTrainer, trl.GRPOConfig, rows, size, options, reward_funcs=rewards
        )

    @torch.inference_mode()
    def encode(self, paths: Sequence[str]) -> Tensor:
        """Image tokens [B, N, H]."""
        photos = [[load_image(path)] for path in paths]
        pixels = self._processor.image_processor(photos, return_tensors="pt")["pixel_values"]
        outputs = self.model.get_image_features(pixels.to(self._device, self._dtype))
        return torch.stack(list(outputs.pooler_output))

    @torch.inference_mode()
    def beam_search(self, prompt_ids: Tensor, image_tokens: Tensor) -> list[str]:
        ids = prompt_ids.to(self._device).repeat(len(image_tokens), 1)
        embeddings = self.model.get_input_embeddings()(ids)
        embeddings[ids == self.model.config.image_token_id] = image_tokens.flatten(0, 1).to(
            embeddings
        )
        found = self.model.generate(
            inputs_embeds=embeddings, attention_mask=torch.ones_like(ids), **self._search
        )
        return [
            text.strip() for text in self._processor.batch_decode(found, skip_special_tokens=True)
        ]

    def captioner(self) -> Callable[[Sequence[str]], list[str]]:
        """The `pipeline`, as a function from one batch of files to their captions."""
        self._processor.tokenizer.padding_side = "left"
        pipeline = transformers.pipeline(
            "image-text-to-text", self.model, processor=self._processor, device=self._device
        )

        def caption(paths: Sequence[str]) -> list[str]:
            chats = [self._chat(path=path) for path in paths]
            options = {"batch_size": len(paths), "return_full_text": False}
            outputs = pipeline(text=chats, generate_kwargs=dict(self._search), **options)
            return [each[0]["generated_text"].strip() for each in outputs]

        return caption

    def _chat(self, **image: str) -> list[dict[str, Any]]:
        content = [{"type": "image", **image}, {"type": "text", "text": self._prompt}]
        return [{"role": "user", "content": content}]

    def _train(
        self, trainer: Any, config: Any, rows: list[dict], size: int, options: dict, **extra: Any
    ) -> float:
        import datasets

        dataset = datasets.Dataset.from_list(rows).cast_column("image", datasets.Image())
        clock, on_gpu = _Clock(), self._device.type == "cuda"
        with TemporaryDirectory() as folder:
            settings = config(
                folder,
                per_device_train_batch_size=size,
                num_train_epochs=1,
                learning_rate=1e-4,
                bf16=self._dtype == torch.bfloat16,
                use_cpu=not on_gpu,
                dataloader_num_workers=_LOADERS_ON_A_GPU * on_gpu,
                activation_checkpointing=False,
                logging_strategy="no",
                save_strategy="no",
                report_to="none",
                disable_tqdm=True,
                **options,
            )
            running = trainer(
                self.model,
                args=settings,
                train_dataset=dataset,
                processing_class=self._processor,
                callbacks=[clock],
                **extra,
            )
            running.remove_callback(transformers.PrinterCallback)
            running.train()
        # A GPU's first steps wait for the loaders to start.
        times = clock.times[2:] if on_gpu and len(clock.times) > 3 else clock.times
        return (times[-1] - times[0]) / (len(times) - 1)


class _Clock(transformers.TrainerCallback):
    """Leaves out the time that a trainer takes to set itself up."""

    def on_epoch_begin(self, *args: Any, **kwargs: Any) -> None:
        self.times = [time.perf_counter()]

    def on_step_end(self, *args: Any, **kwargs: Any) -> None:
        finish_gpu_work()
        self.times.append(time.perf_counter())


def _answer(text: str) -> list[dict[str, Any]]:
    return [{"role": "assistant", "content": [{"type": "text", "text": text}]}]
