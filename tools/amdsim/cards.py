"""The architectures that can be simulated, and a card of one of them."""

import re
from dataclasses import dataclass

KIB = 1 << 10
MIB = 1 << 20
GIB = 1 << 30
UNITS = {"": 1, "KiB": KIB, "MiB": MIB, "GiB": GIB}


@dataclass(frozen=True)
class Architecture:
    name: str
    family: str
    product: str
    compute_units: int
    l2_bytes: int
    lds_bytes: int = 64 * KIB

    @property
    def generation(self) -> int:
        return int(self.name[3:-2])

    @property
    def wave_size(self) -> int:
        return 64 if self.generation == 9 else 32

    @property
    def target_id(self) -> str:
        return f"{self.name}:sramecc+:xnack-" if self.generation == 9 else self.name


ARCHITECTURES = {
    architecture.name: architecture
    for architecture in (
        Architecture("gfx90a", "cdna2", "AMD Instinct MI210", 104, 8 * MIB),
        Architecture("gfx942", "cdna3", "AMD Instinct MI300X", 304, 4 * MIB),
        Architecture("gfx950", "cdna4", "AMD Instinct MI355X", 256, 4 * MIB, 160 * KIB),
        Architecture("gfx1030", "rdna2", "AMD Radeon RX 6900 XT", 80, 4 * MIB),
        Architecture("gfx1100", "rdna3", "AMD Radeon RX 7900 XTX", 96, 6 * MIB),
        Architecture("gfx1101", "rdna3", "AMD Radeon RX 7800 XT", 60, 4 * MIB),
        Architecture("gfx1151", "rdna3", "AMD Radeon 8060S", 40, 2 * MIB),
        Architecture("gfx1200", "rdna4", "AMD Radeon RX 9060 XT", 32, 4 * MIB),
        Architecture("gfx1201", "rdna4", "AMD Radeon RX 9070 XT", 64, 8 * MIB),
    )
}


@dataclass(frozen=True)
class Card:
    """One device. `compute_units` is what HIP reports; None means the real product's count."""

    arch: str
    compute_units: int | None = None
    memory: int = GIB

    def __post_init__(self) -> None:
        if self.arch not in ARCHITECTURES:
            raise ValueError(f"cannot simulate {self.arch!r}; known: {', '.join(ARCHITECTURES)}")

    @property
    def architecture(self) -> Architecture:
        return ARCHITECTURES[self.arch]

    @property
    def multiprocessors(self) -> int:
        if self.compute_units is not None:
            return self.compute_units
        # On RDNA, HIP counts work-group processors, which are pairs of compute units.
        units_per_processor = 1 if self.architecture.generation == 9 else 2
        return self.architecture.compute_units // units_per_processor

    @classmethod
    def parse(cls, text: str) -> "Card":
        """Reads `gfx942` or `gfx942,cus=38,memory=64MiB`."""
        arch, *options = text.split(",")
        compute_units, memory = None, GIB
        for option in options:
            if match := re.fullmatch(r"cus=([1-9]\d*)", option):
                compute_units = int(match[1])
            elif match := re.fullmatch(r"memory=(\d+)(|KiB|MiB|GiB)", option):
                memory = int(match[1]) * UNITS[match[2]]
            else:
                raise ValueError(f"bad card option {option!r}; write cus=38 or memory=64MiB")
        return cls(arch, compute_units, memory)

    def __str__(self) -> str:
        return f"{self.arch},cus={self.multiprocessors},memory={self.memory}"
