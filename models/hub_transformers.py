"""`hf:NAME`: a transformers model by its name on the Hugging Face Hub or its folder, with random weights.

Only `config.json` is read. Code that comes with a model is never run.
"""

from __future__ import annotations

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import huggingface_hub
import torch
import transformers
from _heads import Head, choose, first_revision, named_classes
from _images import asked_size, checks_image_size
from _tasks import TASKS, UNITS, has_decoder, has_two_towers, input_name, vision_config
from _transformers import accepts, cache_argument, untrained
from huggingface_hub import errors

from stepbench import Case, Model, Skip, UsageError

PREFIX = "hf:"
CONFIG = "config.json"
DEFAULT_LENGTH = 512
TRANSCRIPT_LENGTH = 128  # of the text, where the source is sound or an image
NEW_TOKENS = 32
LARGE = 500_000_000  # parameters, from which the default batch is 1
USE_A_FOLDER = f"give a folder that holds its {CONFIG}, as {PREFIX}PATH"
GENERATING = ("text-generation", "text2text-generation", "automatic-speech-recognition", "image-text-to-text")


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


def download(repository: str) -> Path:
    try:
        return Path(huggingface_hub.hf_hub_download(repository, CONFIG))
    except errors.HFValidationError:
        problem = f"neither a folder nor a name on the Hub: use {PREFIX}OWNER/NAME, or {USE_A_FOLDER}"
    except errors.GatedRepoError:
        problem = f"gated: accept its terms on the Hub and run `hf auth login`, or {USE_A_FOLDER}"
    except errors.RepositoryNotFoundError:
        problem = "not found on the Hub: check the name, or run `hf auth login` if it is private"
    except errors.RemoteEntryNotFoundError:
        problem = f"the Hub has no {CONFIG} for it: check that it names a transformers model"
    except Exception as error:  # the HTTP client's own errors have no base class in common with the Hub's
        response = getattr(error, "response", None) or getattr(error.__cause__, "response", None)
        if response is None:
            problem = f"the Hub cannot be reached and it is not cached: go online, or {USE_A_FOLDER}"
        else:
            problem = f"the Hub answered {response.status_code}: check the name and access, or {USE_A_FOLDER}"
    raise UsageError(f"{PREFIX}{repository}: {problem}")


def locate(source: str, refresh: bool) -> Path:
    local = Path(source).expanduser()
    if local.is_dir():
        if not (local / CONFIG).is_file():
            raise UsageError(f"{PREFIX}{source}: that folder has no {CONFIG}; {USE_A_FOLDER}")
        return local / CONFIG
    cached = None if refresh else huggingface_hub.try_to_load_from_cache(source, CONFIG)
    return Path(cached) if isinstance(cached, str) else download(source)


def read_config(name: str, refresh: bool = False) -> Any:
    """Only `describe` refreshes, so the cases of a run share one configuration and need no network."""
    path = locate(name.removeprefix(PREFIX), refresh)
    try:
        fields = dict(json.loads(path.read_text(encoding="utf-8")))
    except (OSError, TypeError, ValueError) as error:
        raise UsageError(f"{name}: {path} is not a JSON object ({first_line(error)}); repair it") from error
    model_type = str(fields.get("model_type"))
    if model_type in transformers.CONFIG_MAPPING:
        try:
            return transformers.AutoConfig.from_pretrained(path, trust_remote_code=False)
        except Exception as error:
            raise UsageError(
                f"{name}: transformers refuses {path} ({first_line(error)}); repair it"
            ) from error
    if "auto_map" in fields:
        problem = "it needs remote code, which stepbench never runs: wrap it in a file for --models-dir"
    elif "architecture" in fields:
        problem = f"it is a timm model: use timm:{fields['architecture']}"
    elif "model_type" in fields:
        problem = f"transformers {transformers.__version__} has no {model_type!r}: upgrade transformers"
    else:
        problem = f"its {CONFIG} has no model_type: check that it names a transformers model"
    raise UsageError(f"{name}: {problem}")


def context(module: Any) -> int | None:
    config = module.config.get_text_config()
    limit = getattr(config, "max_target_positions", None) or getattr(config, "max_position_embeddings", None)
    if not isinstance(limit, int) or limit < 1:
        return None
    # RoBERTa and its kin count positions from after the padding token's index.
    table = getattr(getattr(module.base_model, "embeddings", None), "position_embeddings", None)
    padding = getattr(table, "padding_idx", None)
    return limit if padding is None else limit - int(padding) - 1


def outline(name: str, head: Head, config: Any) -> Any:
    """The model without its weights."""
    try:
        with torch.device("meta"):
            return untrained(head.model_class, config)
    except Exception as error:
        problem = f"transformers cannot build it ({first_line(error)}): check its {CONFIG}"
        raise UsageError(f"{name}: {problem}") from error


def unit_of(name: str, module: Any) -> str:
    if known := input_name(module):
        return UNITS[known]
    raise UsageError(
        f"{name}: the input of {type(module).__name__} is not text, an image, a waveform or Whisper's "
        "spectrogram: wrap it in a file for --models-dir"
    )


def generates(head: Head, module: Any) -> bool:
    return head.task in GENERATING and cache_argument(module) is not None


def lengths(module: Any, can_generate: bool) -> dict[str, Any]:
    reads_text = input_name(module) == "input_ids"
    if not (reads_text or has_decoder(module) or has_two_towers(module)):
        return {}
    default, limit = DEFAULT_LENGTH if reads_text else TRANSCRIPT_LENGTH, context(module)
    if limit is not None and can_generate and not has_decoder(module):
        default = min(default, max(1, limit // 2))  # the prompt leaves room for new tokens
    elif limit is not None:
        default = min(default, limit)
        can_generate = can_generate and default + NEW_TOKENS - 1 <= limit
    modes = ["train", "eval", "generate"] if can_generate else ["train", "eval"]
    return {"seq_len": default, "max_seq_len": limit, "modes": modes}


def describe(name: str) -> dict[str, Any]:
    config = read_config(name, refresh=True)
    head = choose(name, config)
    module = outline(name, head, config)
    parameters, unit = sum(p.numel() for p in module.parameters()), unit_of(name, module)
    small = parameters < LARGE
    spec: dict[str, Any] = {"parameters": parameters, "unit": unit, "batch_size": 8 if small else 1}
    if head.task == "object-detection":
        spec |= {"domain": "detection", "batch_size": 2}
    elif unit == "images":
        domain = "multimodal" if has_two_towers(module) or has_decoder(module) else "classification"
        spec |= {"domain": domain, "batch_size": 32 if small else 4, "cpu_batch_size": 2}
    elif unit == "clips":
        spec["domain"] = "speech"
    # A decoder that was saved with another head can still generate, with `task`.
    usual = first_revision(config)
    as_decoder = usual is not None and usual.task == "text-generation" and cache_argument(module) is not None
    return spec | lengths(module, generates(head, module) or as_decoder)


def label(head: Head, module: Any, case: Case) -> str:
    """The class, and anything by which it falls short of the model that was named."""
    named, notes = named_classes(module.config), [head.class_name]
    if named and head.class_name not in named and "task" not in case.params:
        notes.append(f"in place of {named[0]}")
    if input_name(module) == "input_ids" and accepts(module, "pixel_values"):
        notes.append("on text alone")
    return ", ".join(notes)


@checks_image_size
def build(case: Case) -> Model:
    config = read_config(case.model)
    head = choose(case.model, config, case.params.get("task"))
    if (side := asked_size(case)) and (usual := getattr(vision_config(config), "image_size", None)):
        vision_config(config).image_size = side if isinstance(usual, int) else [side, side]
    module = untrained(head.model_class, config)
    unit = unit_of(case.model, module)
    if side and unit != "images":
        raise Skip(f"{head.class_name} takes no image, so it has no image_size")
    if case.mode == "generate" and not generates(head, module):
        raise Skip(f"{head.class_name} does not generate; --param task= chooses a head that does")
    model = TASKS[head.task](module, case)
    # Two heads can have the same parameters and inputs, as a tied one adds none.
    revision = None if head == first_revision(config) else 2
    return replace(model, unit=model.unit or unit, built=label(head, module, case), revision=revision)
