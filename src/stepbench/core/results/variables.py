"""Which environment variables a run saves, and what it saves of them.

Names with a tuning prefix also hold URLs, addresses and passwords, so a value is kept only if both its name
and its form are those of a switch.
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Mapping

from stepbench.core.secrets import without_logins

VISIBILITY = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")
# The starts of the names that are looked for, by the `variables_method` that added them.
_SOUGHT = {
    1: ("MIOPEN_", "PYTORCH_", "TORCH_", "HSA_", "HIPBLASLT_", "NCCL_", "OMP_", "MKL_", *VISIBILITY),
    2: (
        *("TORCHINDUCTOR_", "TORCHDYNAMO_", "CUBLAS_", "CUBLASLT_", "ROCBLAS_"),
        *("NVIDIA_TF32_OVERRIDE", "CUDA_LAUNCH_BLOCKING", "HIP_LAUNCH_BLOCKING"),
    ),
    3: (
        # torch's own, and its compilers'
        *("ATEN_", "DISABLE_ADDMM_", "USE_PYTORCH_KERNEL_CACHE", "ENABLE_PYTORCH_", "ENABLE_INTRA_NODE_COMM"),
        *("AOT_INDUCTOR_", "AOTI_", "TORCHAO_", "CUTEDSL_", "CUTLASS_", "MSLK_AUTOTUNE_", "GLOO_", "RCCL_"),
        *("ENABLE_HOST_SIDE_TMA", "ENABLE_PERSISTENT_TMA_", "ENABLE_TEMPLATE_", "ENABLE_TMA_"),
        *("TRITON_INTERPRET", "TRITON_DEBUG", "TRITON_F32_DEFAULT", "TRITON_DEFAULT_FP_FUSION"),
        *("KINETO_USE_DAEMON", "TEARDOWN_CUPTI", "DISABLE_CUPTI_LAZY_REINIT"),
        # BLAS, oneDNN and OpenMP
        *("OPENBLAS_", "GOTO_NUM_THREADS", "BLIS_", "VECLIB_", "NVPL_", "FBGEMM_", "ZENDNN_"),
        *("ONEDNN_", "DNNL_", "MKLDNN_", "LRU_CACHE_CAPACITY", "GOMP_", "KMP_"),
        # allocators
        *("MALLOC_", "GLIBC_TUNABLES", "LD_PRELOAD", "TCMALLOC_", "MIMALLOC_", "THP_MEM_ALLOC_ENABLE"),
        *("PYTHONMALLOC", "PYTHONTRACEMALLOC"),
        # GPUs' libraries and runtimes
        *("CUDNN_", "CUDA_MODULE_", "CUDA_DEVICE_", "CUDA_MPS_ACTIVE_", "CUDA_CACHE_DISABLE"),
        *("CUDA_FORCE_", "CUDA_AUTO_BOOST", "CUDA_SCALE_LAUNCH_QUEUES", "CUDA_MANAGED_FORCE_DEVICE_ALLOC"),
        *(
            "HIP_FORCE_DEV_KERNARG",
            "GPU_MAX_HW_QUEUES",
            "AMD_SERIALIZE_",
            "AMD_DIRECT_DISPATCH",
            "AMD_LOG_LEVEL",
        ),
        *("TENSILE_", "ZE_AFFINITY_MASK", "ZE_FLAT_DEVICE_HIERARCHY"),
    ),
}
METHOD = max(_SOUGHT)
# They say where things are or which version an image has, or torch sets them itself. None bears on a step.
_IGNORED = re.compile(
    "TORCHINDUCTOR_CACHE_DIR|KMP_(DUPLICATE_LIB_OK|INIT_AT_FORK)|CUDNN_(VERSION|PATH|HOME|ROOT|LIB|INCLUDE).*"
)
_SECRET_NAME = re.compile("TOKEN|SECRET|PASS|KEY|CREDENTIAL|AUTH|COOKIE|PRIVATE|PWD", re.IGNORECASE)

_SWITCHES = frozenset(
    {*VISIBILITY, "NVIDIA_TF32_OVERRIDE", "CUDA_LAUNCH_BLOCKING", "HIP_LAUNCH_BLOCKING"}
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
    | {"ATEN_CPU_CAPABILITY", "FBGEMM_ENABLE_INSTRUCTIONS", "OPENBLAS_CORETYPE"}
    | {f"{start}_{end}" for start in ("ONEDNN", "DNNL") for end in ("MAX_CPU_ISA", "DEFAULT_FPMATH_MODE")}
    | {"GOMP_CPU_AFFINITY", "GOMP_SPINCOUNT", "KMP_AFFINITY", "KMP_BLOCKTIME", "KMP_HW_SUBSET"}
    | {"MALLOC_CONF", "GLIBC_TUNABLES", "PYTHONMALLOC", "TRITON_F32_DEFAULT"}
    | {"CUDA_MODULE_LOADING", "CUDA_DEVICE_ORDER", "ZE_AFFINITY_MASK", "ZE_FLAT_DEVICE_HIERARCHY"}
)
_SETTING = re.compile(r"[\w ,.:;=+{}\[\]-]{0,400}", re.ASCII)
# These libraries have hundreds of switches. One that is not named above is known by its numeric value.
_FAMILIES = (
    *(prefix for added in _SOUGHT.values() for prefix in added if prefix not in ("TORCH_", "PYTORCH_")),
    *("TORCH_BLAS_", "TORCH_CUDNN_", "TORCH_NCCL_", "TORCH_ROCM_"),
    *("PYTORCH_MIOPEN_", "PYTORCH_MPS_", "PYTORCH_TUNABLEOP_"),
)
_NUMBER = re.compile(r"-?[0-9]{1,10}(\.[0-9]{1,4})?|true|false|on|off|yes|no|", re.IGNORECASE)

_HIDDEN = re.compile(r"<hidden( [0-9a-f]{2})?>")


def recorded(variables: Mapping[str, str]) -> dict[str, str]:
    """What may be saved of a process's environment."""
    return safe({name: variables[name] for name in sorted(variables) if is_recorded(name)})


def is_recorded(name: str, method: int = METHOD) -> bool:
    """Whether a run with that `variables_method` looked for it."""
    sought = (starts for added, starts in _SOUGHT.items() if added <= method)
    return any(map(name.startswith, sought)) and not _IGNORED.fullmatch(name)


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
