"""The shape of a block of Hopper's kernel, and what it needs of a multiprocessor."""

from typing import NamedTuple

from ckjit.arrays.dtypes import DType
from ckjit.core.instance import Rejection
from ckjit.products.problem import Signature
from ckjit.products.tensor_maps import BOX_ROWS, LINE_BYTES
from ckjit.support.arithmetic import ceil_div, round_up

SHARED_BYTES, MAX_STAGES = 227 * 1024, 16
FP8_TYPES = (DType.e4m3fn, DType.e5m2)
_AMPLE_STAGES, _USEFUL_STAGES = 6, 14
_SLAB_ROWS, _LENGTH_STEP, FINE_STEP, MAX_SIDE = 64, 16, 8, 256
_WARPGROUP_THREADS, _WARP_THREADS = 128, 32
_BOX_BYTES_PER_WARPGROUP, _BOX_WORDS, _DIRECT_BUFFERS = 8 * 1024, 16, 2
_BARRIER_BYTES, _ALIGNMENT_SLACK, _SUM_BYTES = 16, 1024, 4
_MAX_CLUSTER, _LEFT_OUT_OF_CLUSTERS = 8, 12
# By the warpgroups that multiply: a thread's registers for sums, and for those and held results.
_MAX_SUMS, _MAX_VALUES = {1: 160, 2: 176, 3: 96}, {1: 208, 2: 208, 3: 112}
# With no more sums, a thread has enough registers without the producer's.
_FEW_SUMS = 64


class Block(NamedTuple):
    tile_m: int
    tile_n: int
    cluster_m: int
    cluster_n: int
    cluster_k: int
    stages: int
    ping_pong: bool = False
    """Two warpgroups take whole tiles in turn, so that one stores while the other multiplies."""
    transposed: bool = False
    """wgmma computes b.T @ a.T, so that m has the fine steps and n is in slabs of 64."""
    direct: bool = False
    """The warps store the result themselves, so it may have any type and strides."""
    products: int = 1
    """Two for a call with a gate."""

    @property
    def cluster(self) -> int:
        return self.cluster_m * self.cluster_n * self.cluster_k

    @property
    def height(self) -> int:
        """The side that is divided into slabs."""
        return self.tile_n if self.transposed else self.tile_m

    @property
    def length(self) -> int:
        return self.tile_m if self.transposed else self.tile_n

    @property
    def consumers(self) -> int:
        """The warpgroups that multiply."""
        return 2 if self.ping_pong or self.height == MAX_SIDE else self.height // _SLAB_ROWS

    @property
    def slabs(self) -> int:
        """Of each consumer."""
        return self.height // _SLAB_ROWS // (1 if self.ping_pong else self.consumers)

    @property
    def sums(self) -> int:
        """Of each thread."""
        return self.products * self.slabs * self.length // 2

    @property
    def most_sums(self) -> int:
        return _MAX_SUMS[self.consumers]

    @property
    def boxes(self) -> int:
        """In which a warp's results leave."""
        return self.slabs * ceil_div(self.length, BOX_ROWS)

    @property
    def stage_bytes(self) -> int:
        return (self.tile_m + self.products * self.tile_n) * LINE_BYTES

    @property
    def buffers(self) -> int:
        """Each warp's boxes of shared memory: as many as the ring leaves room for."""
        if self.direct:
            return _DIRECT_BUFFERS
        room = (SHARED_BYTES - self._ring_bytes) // (self.consumers * _BOX_BYTES_PER_WARPGROUP)
        return max(1, min(room, max(self.boxes, 1 if self.cluster_k > 1 else 2)))

    @property
    def _ring_bytes(self) -> int:
        barriers = self.stages + 1
        return self.stages * self.stage_bytes + barriers * _BARRIER_BYTES + _ALIGNMENT_SLACK

    @property
    def shared_bytes(self) -> int:
        return self._ring_bytes + self.consumers * self.buffers * _BOX_BYTES_PER_WARPGROUP

    @property
    def _inbox_bytes(self) -> int:
        """See kernel_src/gemm/sm90_cluster_sum.h."""
        rows = round_up(self.tile_m, BOX_ROWS) // 4 * round_up(4, self.cluster_k)
        return rows * self.products * self.tile_n * _SUM_BYTES

    def deepened(self, direct: bool, products: int) -> "Block":
        """For such a call, with the stages that fit. A long ring leaves room for two buffers."""
        bare = Block(*self[:5], 0, self.ping_pong, self.transposed, direct, products)
        room, stage = SHARED_BYTES - bare._ring_bytes, bare.stage_bytes + _BARRIER_BYTES
        buffer = bare.consumers * _BOX_BYTES_PER_WARPGROUP
        most = (room - buffer * (_DIRECT_BUFFERS if direct else 1)) // stage
        roomy = max(_AMPLE_STAGES, (room - buffer * min(2, bare.boxes)) // stage)
        return Block(*self[:5], min(most, roomy, _USEFUL_STAGES), *bare[6:])

    def held_boxes(self, operand: DType) -> int:
        """Those without a buffer that wait in registers, to leave during the next tile."""
        if self.ping_pong or self.direct or self.cluster_k > 1 or operand in FP8_TYPES:
            return 0
        room = (_MAX_VALUES[self.consumers] - self.sums) // _BOX_WORDS
        return max(0, min(self.boxes - self.buffers, room))

    def threads(self, operand: DType) -> int:
        has_many_sums = self.sums * (2 if operand in FP8_TYPES else 1) > _FEW_SUMS
        hands_registers = self.consumers > 1 and has_many_sums
        # One warp loads, and another claims the block's place.
        others = _WARPGROUP_THREADS if hands_registers else 2 * _WARP_THREADS
        return self.consumers * _WARPGROUP_THREADS + others

    def clusters_at_once(self, compute_units: int) -> int:
        """A cluster lies within one of a few groups of multiprocessors, each an even number."""
        left_over = _LEFT_OUT_OF_CLUSTERS * (self.cluster > 2)
        return max(1, (compute_units - left_over) // self.cluster)

    def rejection(self, signature: Signature) -> Rejection | None:
        return self._shape_rejection(signature) or self._size_rejection(signature.a)

    def _shape_rejection(self, signature: Signature) -> Rejection | None:
        operand, _, _, a_along_k, b_along_k = signature
        if operand.itemsize == 1 and not (a_along_k and b_along_k):
            reason = "8-bit operands need k to be their contiguous axis"
            return Rejection("pipeline", "pipeline", reason)
        if not {self.cluster_m, self.cluster_n} <= {1, 2} or self.cluster > _MAX_CLUSTER:
            reason = "a cluster has 1 or 2 blocks along each side, and at most 8 in all"
            return Rejection("cluster", "block size", reason)
        if self.direct and self.transposed:
            return Rejection("tile", "pipeline", "a transposed tile is never stored directly")
        step = BOX_ROWS if self.direct else FINE_STEP
        shortest = _LENGTH_STEP if self.transposed else BOX_ROWS
        lengths = range(shortest, MAX_SIDE // self.products + 1, step)
        if (
            self.height not in range(_SLAB_ROWS, MAX_SIDE + 1, _SLAB_ROWS)
            or self.length not in lengths
        ):
            across, along = "nm" if self.transposed else "mn"
            reason = f"a tile's {across} is 64, 128, 192 or 256, and its {along} a multiple of "
            return Rejection(
                "tile", "divisibility", f"{reason}{step} from {lengths[0]} to {lengths[-1]}"
            )
        if self.length % BOX_ROWS and not (a_along_k if self.transposed else b_along_k):
            reason = f"an operand that lies across k takes a multiple of {BOX_ROWS} of a tile"
            return Rejection("tile", "divisibility", reason)
        is_plain = operand.itemsize == 2 and self.cluster_k == self.products == 1
        if self.length % _LENGTH_STEP and not (is_plain and self.length > BOX_ROWS):
            reason = (
                f"a side of an odd number of eights is over {BOX_ROWS}, and needs 16-bit operands, "
                "no gate, and no cluster that splits k"
            )
            return Rejection("tile", "divisibility", reason)
        if self.products > 1 and (self.direct or self.transposed):
            return Rejection("tile", "pipeline", "with a gate, it is neither direct nor transposed")
        if self.ping_pong and self.cluster_k > 1:
            return Rejection("cluster", "pipeline", "a cluster that splits k has no ping-pong")
        return None

    def _size_rejection(self, operand: DType) -> Rejection | None:
        most = self.most_sums
        if operand in FP8_TYPES and (
            self.sums > _FEW_SUMS or self.ping_pong or self.slabs > 1 or self.consumers > 2
        ):
            reason = "fp8 needs two sets of sums: a tile of at most 128 x 128, and no ping-pong"
            return Rejection("pipeline" if self.ping_pong else "tile", "registers", reason)
        if self.sums > most:
            return Rejection("tile", "registers", f"a thread can hold {most} sums, not {self.sums}")
        if not 2 <= self.stages <= MAX_STAGES:
            return Rejection("stages", "pipeline", f"the ring has 2 to {MAX_STAGES} stages")
        if (needed := self.shared_bytes) > SHARED_BYTES:
            reason = f"it needs {needed} bytes of shared memory, of {SHARED_BYTES}"
            return Rejection("stages", "shared memory", reason)
        if self.cluster_k > 1 and self._inbox_bytes > self.stages * self.stage_bytes:
            reason = "a cluster that splits k needs a ring as large as a tile's sums"
            return Rejection("stages", "shared memory", reason)
        return None
