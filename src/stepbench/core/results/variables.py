"""Which environment variables a run saves, and what it saves of them.

Names with a tuning prefix also hold URLs, addresses and passwords, so a value is kept only if both its name
and its form are those of a switch. The same filter runs on reading, as older runs kept every value.
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Mapping

from stepbench.core.secrets import without_logins

# Under method 1, a run recorded only the first prefixes and the visibility variables.
METHOD = 2
_FIRST_PREFIXES = ("MIOPEN_", "PYTORCH_", "TORCH_", "HSA_", "HIPBLASLT_", "NCCL_", "OMP_", "MKL_")
_PREFIXES = (*_FIRST_PREFIXES, "TORCHINDUCTOR_", "TORCHDYNAMO_", "CUBLAS_", "CUBLASLT_", "ROCBLAS_")
_VISIBILITY = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")
# torch sets this one itself, and it does not bear on a step.
_IGNORED = ("TORCHINDUCTOR_CACHE_DIR",)
_SECRET_NAME = re.compile("TOKEN|SECRET|PASS|KEY|CREDENTIAL|AUTH|COOKIE|PRIVATE|PWD", re.IGNORECASE)

_SWITCHES = frozenset(
    {*_VISIBILITY, "NVIDIA_TF32_OVERRIDE", "CUDA_LAUNCH_BLOCKING", "HIP_LAUNCH_BLOCKING"}
    | {"CUBLAS_WORKSPACE_CONFIG", "HSA_OVERRIDE_GFX_VERSION", "MIOPEN_FIND_MODE", "MIOPEN_FIND_ENFORCE"}
    | {"PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_HIP_ALLOC_CONF", "PYTORCH_ROCM_ARCH"}
    | {"PYTORCH_NO_CUDA_MEMORY_CACHING", "PYTORCH_NO_HIP_MEMORY_CACHING", "PYTORCH_JIT"}
    | {"PYTORCH_ENABLE_MPS_FALLBACK", "PYTORCH_NVML_BASED_CUDA_CHECK"}
    | {"TORCH_ALLOW_TF32_CUBLAS_OVERRIDE", "TORCH_COMPILE_DISABLE", "TORCH_COMPILE_DEBUG", "TORCH_LOGS"}
    | {"TORCH_CUDA_ARCH_LIST", "TORCH_DISTRIBUTED_DEBUG", "TORCH_DISABLE_NATIVE_JIT"}
    | {"TORCHINDUCTOR_MAX_AUTOTUNE_GEMM_BACKENDS", "TORCHINDUCTOR_MAX_AUTOTUNE_CONV_BACKENDS"}
    | {"TORCHINDUCTOR_MAX_AUTOTUNE_GEMM_SEARCH_SPACE"}
    | {"NCCL_ALGO", "NCCL_PROTO", "NCCL_DEBUG", "NCCL_P2P_LEVEL", "NCCL_NET_GDR_LEVEL"}
    | {"OMP_NUM_THREADS", "OMP_PROC_BIND", "OMP_PLACES", "OMP_SCHEDULE", "OMP_WAIT_POLICY", "OMP_STACKSIZE"}
    | {"MKL_CBWR", "MKL_ENABLE_INSTRUCTIONS", "MKL_THREADING_LAYER"}
)
_SETTING = re.compile(r"[\w ,.:;=+{}\[\]-]{0,400}", re.ASCII)
# These libraries have hundreds of switches. One that is not named above is known by its numeric value.
_FAMILIES = (
    *(prefix for prefix in _PREFIXES if prefix not in ("TORCH_", "PYTORCH_")),
    *("TORCH_BLAS_", "TORCH_CUDNN_", "TORCH_NCCL_", "TORCH_ROCM_"),
    *("PYTORCH_MIOPEN_", "PYTORCH_MPS_", "PYTORCH_TUNABLEOP_"),
)
_NUMBER = re.compile(r"-?[0-9]{1,10}(\.[0-9]{1,4})?|true|false|on|off|yes|no|", re.IGNORECASE)

_HIDDEN = re.compile(r"<hidden( [0-9a-f]{2})?>")
_CHANGE = re.compile(r"(\S+) (.*) -> (.*)", re.DOTALL)


def recorded(variables: Mapping[str, str]) -> dict[str, str]:
    """What may be saved of a process's environment."""
    return safe({name: variables[name] for name in sorted(variables) if is_recorded(name)})


def is_recorded(name: str, method: int = METHOD) -> bool:
    if method < METHOD:
        return name.startswith(_FIRST_PREFIXES) or name in _VISIBILITY
    return (name.startswith(_PREFIXES) or name in _SWITCHES) and name not in _IGNORED


def safe(variables: Mapping[str, str]) -> dict[str, str]:
    return {name: shown(name, value) for name, value in variables.items() if not _SECRET_NAME.search(name)}


def shown(name: str, value: str) -> str:
    """The value of a switch. Of any other, one byte of a digest: it shows 255 changes in 256."""
    if _SECRET_NAME.search(name):
        return "<hidden>"
    form = _SETTING if name in _SWITCHES else _NUMBER if name.startswith(_FAMILIES) else _HIDDEN
    if form.fullmatch(value) or _HIDDEN.fullmatch(value):
        return value
    # So short a digest cannot confirm a guess. A URL's login and query are left out of it all the same.
    public = without_logins(value).partition("?")[0]
    return f"<hidden {hashlib.sha256(public.encode(errors='replace')).hexdigest()[:2]}>"


def safe_change(line: str) -> str:
    """For a saved difference, such as `TORCH_INDEX_URL unset -> https://...`."""
    match = _CHANGE.fullmatch(line)
    if not match or not is_recorded(match[1]):
        return line
    was, now = (value if value == "unset" else shown(match[1], value) for value in match.group(2, 3))
    return f"{match[1]} {was} -> {now}"
