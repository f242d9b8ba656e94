"""A folder or hub name that holds a peft adapter, which is merged into the transformers model that it names."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from ladder_ray.models import hub
from ladder_ray.models.architecture import Loaded
from ladder_ray.models.libraries import transformers

CONFIG = "adapter_config.json"
_MERGE = "Merge the adapter with merge_and_unload() and save the result, or hand the module over from Python"


def load(name: str) -> Loaded:
    import peft

    library = hub.quiet_transformers()
    adapter: Any = peft.PeftConfig.from_pretrained(str(hub.model_file(name, CONFIG, CONFIG).parent))
    base = adapter.base_model_name_or_path
    if not base or (base.startswith(("/", ".")) and not Path(base).is_dir()):
        raise ValueError(f"it is an adapter, and its base model ({base or 'not named'}) cannot be found. {_MERGE}")
    base += f"@{adapter.revision}" if adapter.revision and not Path(base).is_dir() else ""
    file = "adapter_model.safetensors" if hub.has_file(name, "adapter_model.safetensors") else "adapter_model.bin"
    weights = peft.load_peft_weights(str(hub.model_file(name, file, CONFIG).parent), "cpu")
    config = hub.from_pretrained(library.AutoConfig, name if hub.has_file(name, hub.CONFIG) else base)
    rows = [len(one) for key, one in weights.items() if "classifier" in key and "lora_" not in key and one.ndim == 2]
    if rows and rows[-1] != config.num_labels:
        config.num_labels = rows[-1]  # the adapter brings a head for other classes
    options = {"dtype": torch.float32, "output_loading_info": True, "ignore_mismatched_sizes": True}
    module, report = hub.from_pretrained(library.AutoModelForImageClassification, base, config=config, **options)
    random = {*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])}
    adapted: Any = peft.get_peft_model(module, adapter)
    outcome: Any = peft.set_peft_model_state_dict(adapted, weights)
    lacking = [key for key in random if f"base_model.model.{key}" not in weights]
    if lacking := lacking + [key for key in outcome.missing_keys if ".default" in key]:
        raise ValueError(f'neither the adapter nor its base model has weights for "{min(lacking)}"')
    if outcome.unexpected_keys:
        raise ValueError(f'the base model has no place for the adapter\'s "{min(outcome.unexpected_keys)}". {_MERGE}')
    loaded = transformers.described(adapted.merge_and_unload(safe_merge=True), name, name)
    if loaded.preprocessing:
        return loaded
    return replace(loaded, preprocessing=transformers.saved_preprocessing(base), preprocessing_is_a_guess=True)
