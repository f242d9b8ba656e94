"""A language model run by transformers, one prompt at a time, with its tokens held to the schema as they are drawn."""

import io
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
from PIL import Image

from ladder_ray.core.errors import InputError
from ladder_ray.core.protocols import Prompt
from ladder_ray.models.hub import from_pretrained, quiet_transformers
from ladder_ray.models.language.backend import RETRY_TEMPERATURE, WeightsBackend
from ladder_ray.models.running import best_device, has_bfloat16


class TransformersBackend(WeightsBackend):
    def release(self) -> None:
        vars(self).pop("_loaded", None)

    @cached_property
    def _loaded(self) -> tuple[Any, Any, Any]:
        import xgrammar

        transformers, name, device = quiet_transformers(), str(self.settings.model), best_device()
        with self._load_errors():
            sees = self._sees
            loader = transformers.AutoModelForImageTextToText if sees else transformers.AutoModelForCausalLM
            on_cpu = torch.bfloat16 if has_bfloat16() else torch.float32
            model = from_pretrained(loader, name, dtype="auto" if device.type == "cuda" else on_cpu)
            processor = from_pretrained(transformers.AutoProcessor if sees else transformers.AutoTokenizer, name)
            if sees and hasattr(processor.image_processor, "do_image_splitting"):
                processor.image_processor.do_image_splitting = False  # tiles of a thumbnail add only time
            tokens = xgrammar.TokenizerInfo.from_huggingface(
                processor.tokenizer if sees else processor, vocab_size=model.config.get_text_config().vocab_size
            )
        return model.eval().to(device), processor, xgrammar.GrammarCompiler(tokens)

    def generate(self, prompts: Sequence[Prompt], schema: dict[str, Any], attempt: int) -> list[str]:
        return [self._generate(prompt, schema, attempt) for prompt in prompts]

    def _generate(self, prompt: Prompt, schema: dict[str, Any], attempt: int) -> str:
        from xgrammar.contrib.hf import LogitsProcessor

        model, processor, compiler = self._loaded
        content: Any = prompt.text
        if self._takes_images(prompt):
            content = [{"type": "image", "image": Image.open(io.BytesIO(image))} for image in prompt.images]
            content.append({"type": "text", "text": prompt.text})
        inputs = processor.apply_chat_template(
            [{"role": "user", "content": content}],
            add_generation_prompt=True,
            tokenize=True,
            return_dict=True,
            return_tensors="pt",
        ).to(model.device)
        length = inputs["input_ids"].shape[1]
        room = getattr(model.config.get_text_config(), "max_position_embeddings", None)
        if room and length + self.settings.max_tokens > room:
            raise InputError(
                f"A prompt of {length} tokens and its answer do not fit in the {room} of {self.settings.model}. "
                "Lower discover.sentences."
            )
        sampling = {"do_sample": True, "temperature": RETRY_TEMPERATURE} if attempt else {"do_sample": False}
        with torch.random.fork_rng(), torch.inference_mode():
            torch.manual_seed(attempt)
            output = model.generate(
                **inputs,
                **sampling,
                max_new_tokens=self.settings.max_tokens,
                logits_processor=[LogitsProcessor(compiler.compile_json_schema(schema, any_whitespace=False))],
            )
        return str(processor.decode(output[0, length:], skip_special_tokens=True))
