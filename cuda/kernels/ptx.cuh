// The instructions that CUDA C++ has no name for. The PTX ISA's manual describes each.
#ifndef SLUICE_CUDA_KERNELS_PTX_CUH_
#define SLUICE_CUDA_KERNELS_PTX_CUH_

#include <cuda.h>

#include <cstddef>
#include <cstdint>

#include "cuda/kernels/access.cuh"

namespace sluice::cuda::ptx {

// The shared memory that the launch asked for.
SLUICE_DEVICE std::byte* DynamicShared() {
  extern __shared__ __align__(16) std::byte dynamic_shared[];
  return dynamic_shared;
}

// For weights, which nothing writes and a block reads once. They pass L1 by, so tokens stay there.
SLUICE_DEVICE Piece LoadOnce(const void* aligned) {
  Piece p;
  asm volatile("ld.global.nc.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(p.words[0]), "=r"(p.words[1]), "=r"(p.words[2]), "=r"(p.words[3])
               : "l"(aligned));
  return p;
}

// __byte_perm, less the instruction with which that clears the top bit of each selector. Where that
// bit is set, the result is the sign of the byte.
SLUICE_DEVICE uint32_t Permute(uint32_t low, uint32_t high, uint32_t selectors) {
  uint32_t bytes;
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(bytes) : "r"(low), "r"(high), "r"(selectors));
  return bytes;
}

// __dp4a, with unsigned bytes in `a` and signed ones in `b`.
SLUICE_DEVICE int DotUnsignedBySigned(uint32_t a, int b, int sum) {
  asm("dp4a.u32.s32 %0, %1, %2, %3;" : "=r"(sum) : "r"(a), "r"(b), "r"(sum));
  return sum;
}

// No instruction, but the compiler moves no use of `value` above it, nor it past those below.
SLUICE_DEVICE void Pin(float& value) { asm volatile("" : "+f"(value)::"memory"); }
template <class Wide>
SLUICE_DEVICE void Pin(Wide& value) {
  asm volatile("" : "+l"(value));
}

// ---- Programmatic dependent launch, from sm_90. Before that these do nothing. ----

// A kernel that was launched to start early calls this before it touches anything but weights.
SLUICE_DEVICE void AwaitPreviousKernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

SLUICE_DEVICE void LetNextKernelStart() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// ---- For sm_90a alone ----

SLUICE_DEVICE uint32_t SharedAddress(const void* shared) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(shared));
}

// Asks L2 for a multiple of 16 bytes that will be loaded soon.
SLUICE_DEVICE void PrefetchToL2(const void* aligned, uint32_t bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(aligned), "r"(bytes));
}

// An mbarrier, in shared memory. A phase ends when `count` threads have arrived, and all the bytes
// that they said to expect.
class Barrier {
 public:
  SLUICE_DEVICE void Init(uint32_t count) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(SharedAddress(this)), "r"(count)
                 : "memory");
  }
  SLUICE_DEVICE void Arrive() {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(SharedAddress(this)) : "memory");
  }
  SLUICE_DEVICE void ArriveExpecting(uint32_t bytes) {
    asm volatile(
        "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(SharedAddress(this)),
        "r"(bytes)
        : "memory");
  }
  // Waits for the end of that phase, which is the current one or the one before. Phase -1 ends at
  // Init.
  SLUICE_DEVICE void Await(uint32_t phase) {
    asm volatile(
        "{ .reg .pred ended;\n"
        "again: mbarrier.try_wait.parity.shared::cta.b64 ended, [%0], %1;\n"
        "@!ended bra again; }" ::"r"(SharedAddress(this)),
        "r"(phase % 2)
        : "memory");
  }

 private:
  [[maybe_unused]] uint64_t state_;
};

// Has the tensor memory accelerator (TMA) copy the box of `map` at that corner to shared memory,
// and count its bytes in `barrier`. What is outside the tensor reads as zeros.
SLUICE_DEVICE void CopyBox(const CUtensorMap& map, int32_t row, int32_t col, void* shared,
                           Barrier& barrier) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes "
      "[%0], [%1, {%2, %3}], [%4];" ::"r"(SharedAddress(shared)),
      "l"(&map), "r"(col), "r"(row), "r"(SharedAddress(&barrier))
      : "memory");
}

// Lets wgmma and TMA see what this thread has written to shared memory.
SLUICE_DEVICE void FenceForAsync() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

SLUICE_DEVICE void BeginWgmmas() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

// Starts d (64 x 128) += a (64 x 16) * transpose(b (128 x 16)) in bf16, across four warps. `a` and
// `b` are descriptors of shared memory. Each warp has 16 rows of d. Of each 8 columns, lane 4 * r +
// j holds 2 * j and 2 * j + 1: first of row r, then of row r + 8.
SLUICE_DEVICE void Wgmma(float (&d)[64], uint64_t a, uint64_t b) {
#define SLUICE_4(i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3])
#define SLUICE_16(i) SLUICE_4(i), SLUICE_4(i + 4), SLUICE_4(i + 8), SLUICE_4(i + 12)
  asm volatile(
      "wgmma.mma_async.sync.aligned.m64n128k16.f32.bf16.bf16 {"
      "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15,"
      "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31,"
      "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47,"
      "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
      "}, %64, %65, 1, 1, 1, 0, 0;"
      : SLUICE_16(0), SLUICE_16(16), SLUICE_16(32), SLUICE_16(48)
      : "l"(a), "l"(b));
#undef SLUICE_16
#undef SLUICE_4
}
SLUICE_DEVICE void CommitWgmmas() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int kPending>
SLUICE_DEVICE void AwaitWgmmas() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

}  // namespace sluice::cuda::ptx

#endif  // SLUICE_CUDA_KERNELS_PTX_CUH_
