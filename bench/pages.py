"""Where benchmark results are kept: a folder under docs/benchmarks/ for each kind of CPU."""

import re
from collections.abc import Mapping
from pathlib import Path

TEMPLATE = Path(__file__).with_name("page_template.md")
INTEL_MODELS = {
    "85": "skylake",
    "106": "ice-lake",
    "108": "ice-lake",
    "143": "sapphire-rapids",
    "207": "emerald-rapids",
}


def cpu_kind(cpuinfo: str) -> str:
    """Names the core that /proc/cpuinfo describes.

    Its "model name" will not do: virtual machines call several generations "AMD EPYC".
    """

    def field(name: str) -> str:
        match = re.search(rf"^{name}\s*: *(.*)$", cpuinfo, re.MULTILINE)
        return match[1].strip() if match else ""

    vendor, family, model = field("vendor_id"), field("cpu family"), field("model")
    if (vendor, family) == ("AuthenticAMD", "25"):
        return "zen4" if "avx512f" in field("flags").split() else "zen3"
    if (vendor, family) == ("AuthenticAMD", "26"):
        return "zen5"
    if (vendor, family) == ("GenuineIntel", "6") and model in INTEL_MODELS:
        return INTEL_MODELS[model]
    if vendor:
        return f"{vendor.lower()}-{family}-{model}"
    if part := field("CPU part"):
        return f"arm-{field('CPU implementer')}-{part}"
    raise ValueError("cannot tell the kind of CPU from /proc/cpuinfo")


def fill(text: str, sections: Mapping[str, str]) -> str:
    """Replaces what is between each section's <!-- name --> and the next <!-- end -->."""
    for name, content in sections.items():
        before, rest = text.split(f"<!-- {name} -->")
        after = rest.split("<!-- end -->", 1)[1]
        text = f"{before}<!-- {name} -->\n{content}\n<!-- end -->{after}"
    return text


def write_page(docs: Path, name: str, sections: Mapping[str, str]) -> Path:
    """Writes the page called `name`, lists it in performance.md, and returns its folder."""
    folder = docs / "benchmarks" / name
    folder.mkdir(parents=True, exist_ok=True)
    template = TEMPLATE.read_text(encoding="utf-8").replace("{name}", name)
    (folder / "README.md").write_text(fill(template, sections), encoding="utf-8")
    list_pages(docs)
    return folder


def list_pages(docs: Path) -> None:
    """In performance.md."""
    titles = {"README.md": "activations", "models.md": "whole models"}
    pages = sorted(page.relative_to(docs) for page in docs.glob("benchmarks/*/*.md"))
    links = "\n".join(f"- [{page.parent.name}: {titles[page.name]}]({page})" for page in pages)
    index = docs / "performance.md"
    index.write_text(fill(index.read_text(encoding="utf-8"), {"pages": links}), encoding="utf-8")
