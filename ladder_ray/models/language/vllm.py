"""A language model run by vLLM, many prompts at a time, on the GPUs or the CPUs of one machine."""

import io
import os
import re
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from importlib.util import find_spec
from typing import IO, Any

import torch
from PIL import Image

from ladder_ray.core.errors import InputError, first_line
from ladder_ray.core.protocols import Prompt
from ladder_ray.core.settings import LanguageSettings
from ladder_ray.models.hub import resolved
from ladder_ray.models.language.backend import RETRY_TEMPERATURE, TransientError, Unanswered, WeightsBackend
from ladder_ray.models.running import best_device

# Or vLLM reports its usage, and finds its own address by way of a public DNS server.
_QUIET = {"VLLM_NO_USAGE_STATS": "1", "VLLM_HOST_IP": "127.0.0.1"}
_AS_LONG_AS_FITS = -1
# vLLM would take the same share of the main memory as of a GPU's, and spend minutes compiling.
_ON_CPUS: dict[str, Any] = {"kv_cache_memory_bytes": 2**31, "enforce_eager": True}
_RAISED = re.compile(r"\b\w+(?:Error|Exception): .*")
_OUTPUTS = (1, 2)


def has_vllm() -> bool:
    return find_spec("vllm") is not None


def is_built_for_cpus() -> bool:
    """Whether the installed vLLM runs without a GPU. The usual wheel does not."""
    from vllm.platforms import current_platform

    return bool(current_platform.is_cpu())


def require_room(settings: LanguageSettings, needs: int) -> None:
    """Stop before a download if vLLM's share of the GPU is under `needs` bytes, or is not free."""
    if best_device().type == "cuda":
        free, total = torch.cuda.mem_get_info()
        if not needs <= settings.gpu_memory * total <= free:
            raise InputError(
                f"{settings.model} needs {needs / 1e9:.0f} GB. vLLM would take {settings.gpu_memory:.0%} of a GPU of "
                f"{total / 1e9:.0f} GB, of which {free / 1e9:.0f} GB are free."
            )


class VllmBackend(WeightsBackend):
    batch_size = 64

    def generate(self, prompts: Sequence[Prompt], schema: dict[str, Any], attempt: int) -> Sequence[str | Unanswered]:
        chats, engine = [[{"role": "user", "content": self._content(prompt)}] for prompt in prompts], self._engine
        from vllm.exceptions import VLLMValidationError
        from vllm.sampling_params import SamplingParams, StructuredOutputsParams
        from vllm.v1.engine.exceptions import EngineDeadError

        sampling = SamplingParams(
            temperature=RETRY_TEMPERATURE if attempt else 0.0,
            seed=attempt,
            max_tokens=self.settings.max_tokens,
            structured_outputs=StructuredOutputsParams(json=schema),
        )
        try:
            outputs = engine.chat(chats, sampling, use_tqdm=False, chat_template_kwargs={"enable_thinking": False})
        except EngineDeadError as error:
            cause = _last_error(self._log) or "it gave no reason, as when the system ends it for lack of memory"
            self.release()
            raise TransientError(f"its engine died ({cause})") from error
        except (VLLMValidationError, ValueError) as error:  # the second, from a model's image processor
            if len(prompts) > 1:  # it refuses a whole batch for one prompt
                return [answer for prompt in prompts for answer in self.generate([prompt], schema, attempt)]
            if prompts[0].images:
                return [Unanswered(f"vLLM refused it: {first_line(error).rstrip('.')}")]
            raise InputError(
                f"vLLM refused a prompt for {self.settings.model}: {first_line(error)} "
                "If it is too long, lower discover.sentences."
            ) from error
        return [output.outputs[0].text for output in outputs]

    def release(self) -> None:
        if engine := vars(self).pop("_engine", None):
            engine.llm_engine.engine_core.shutdown()  # its own processes hold the GPUs
        if log := vars(self).pop("_log", None):
            with log:
                log.seek(0)
                sys.stderr.write(log.read())

    def _content(self, prompt: Prompt) -> object:
        if not self._takes_images(prompt):
            return prompt.text
        pictures = [{"type": "image_pil", "image_pil": Image.open(io.BytesIO(image))} for image in prompt.images]
        return [*pictures, {"type": "text", "text": prompt.text}]

    @cached_property
    def _log(self) -> IO[str]:
        """What the engine's processes print. They keep the descriptors that they were started with."""
        return tempfile.TemporaryFile("a+", errors="replace")

    @cached_property
    def _engine(self) -> Any:
        os.environ.update(_QUIET)
        with self._load_errors():
            from vllm import LLM

            place, commit = resolved(str(self.settings.model))
            options = {"gpu_memory_utilization": self.settings.gpu_memory} if best_device().type == "cuda" else _ON_CPUS
            with _root_cause(self._log):
                return LLM(
                    model=place,
                    revision=commit,
                    tokenizer_revision=commit,
                    trust_remote_code=False,
                    tensor_parallel_size=self.settings.gpus,
                    # The actor holds the GPUs, so vLLM must not ask Ray for more.
                    distributed_executor_backend="mp" if self.settings.gpus > 1 else "uni",
                    max_model_len=_AS_LONG_AS_FITS,
                    limit_mm_per_prompt={"image": 1, "video": 0},
                    structured_outputs_config={"backend": "xgrammar", "disable_any_whitespace": True},
                    **options,
                )


@contextmanager
def _root_cause(log: IO[str]) -> Iterator[None]:
    """vLLM starts its engine in other processes. They print why they fail, and it raises "See root cause above"."""
    saved = {output: os.dup(output) for output in _OUTPUTS}
    try:
        for output in _OUTPUTS:
            os.dup2(log.fileno(), output)
        yield
    except Exception as error:
        if (cause := _last_error(log)) and "root cause" in str(error):
            raise RuntimeError(cause) from error
        raise
    finally:
        for output, copy in saved.items():
            os.dup2(copy, output)
            os.close(copy)


def _last_error(log: IO[str]) -> str | None:
    log.seek(0)
    return next((line for line in reversed(_RAISED.findall(log.read())) if "root cause" not in line), None)
