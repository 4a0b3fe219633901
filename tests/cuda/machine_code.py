"""What a compiled kernel's machine code says: its target, its use of registers and memory, its arithmetic."""

import re
import subprocess
import tempfile
from collections import Counter

import triton


def describe(binary):
    return {
        "name": binary.name,
        "types": sorted({kind for kind in binary.src.signature.values() if kind.startswith("*fp")}),
        "warps": binary.metadata.num_warps,
        "shared": binary.metadata.shared,
        "narrow_products": len(re.findall(r"arith\.muli .* : (?:tensor<[\dx]+)?i32", binary.asm["ttir"])),
        **(
            _nvidia(binary.asm["ptx"], binary.asm["cubin"])
            if "ptx" in binary.asm
            else _amd(binary.asm["amdgcn"])
        ),
    }


def _nvidia(ptx, cubin):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        tool = triton.knobs.nvidia.cuobjdump.path
        usage = subprocess.run([tool, "-res-usage", file.name], capture_output=True, text=True, check=True)
    sizes = dict(re.findall(r"(\w+):(\d+)", usage.stdout))
    return {
        "target": re.search(r"\.target (sm_\d+)", ptx)[1],
        "lanes": 32,
        "registers": int(sizes["REG"]),
        "spilled": int(sizes["STACK"]) + int(sizes["LOCAL"]),
        "inexact": sorted(
            set(re.findall(r"\b(?:fma|mad)\.\S*f(?:32|64)|\w+\.(?:approx|full|\S*ftz)\S*", ptx))
        ),
    }


def _amd(code):
    """Scalar registers that overflow into a vector register's lanes touch no memory, so are no spill."""

    def field(name):
        return int(re.search(rf"\.{name}:? +(\d+)", code)[1])

    keeps_subnormals = field("amdhsa_float_denorm_mode_32") == field("amdhsa_float_denorm_mode_16_64") == 3
    return {
        "target": re.search(r"\.amdgcn_target \S+-(gfx\w+)", code)[1],
        "lanes": field("wavefront_size"),
        "registers": field("vgpr_count"),
        "spilled": field("private_segment_fixed_size") + field("vgpr_spill_count"),
        "inexact": _unexplained_arithmetic(code) + ([] if keeps_subnormals else ["ftz"]),
    }


def _unexplained_arithmetic(code):
    """The kinds of fused or approximate instruction whose number the exact operations do not account for.

    AMD's GPUs have no instruction for a correctly rounded quotient or root, or for an integer quotient. The
    compiler refines an approximation by a fixed number of fused steps, so the counts have to add up.
    """
    count = Counter()
    for packed, name, width, operands in re.findall(
        r"\bv_(?:dual_|(pk_))?(\w+?)_(f32|f64)(?:_e32|_e64|_dpp)? ([^:\n]*)", code
    ):
        if not re.fullmatch(r"(fma|mad|mac)(c|mk|ak)?", name):
            count[f"{name}.{width}"] += 1
        elif "0x4f800000" in operands:  # 2^32: the two halves of a 64-bit divisor are joined,
            count["integer division"] += 1
        elif "0xcf800000" not in operands:  # and those of its reciprocal are parted.
            count[f"fma.{width}"] += 2 if packed else 1
    explained = {
        "fma.f32": 5 * count["div_fixup.f32"] + 2 * count["sqrt.f32"],
        # A conversion to int64 parts its result's halves with one exact step.
        "fma.f64": 5 * count["div_fixup.f64"] + 7 * count["rsq.f64"] + count["cvt_u32.f64"],
        "rcp.f32": count["div_fixup.f32"] + count["integer division"],
        "rcp.f64": count["div_fixup.f64"],
        **dict.fromkeys(["rsq.f32", "sqrt.f64", "exp.f32", "log.f32", "sin.f32", "cos.f32"], 0),
    }
    return sorted(name for name, number in explained.items() if count[name] != number)
