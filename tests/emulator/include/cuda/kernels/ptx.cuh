// Stands in for the library's header of this name. tests/emulator/instructions.cc has the rest.
#ifndef SLUICE_TESTS_EMULATOR_INCLUDE_CUDA_KERNELS_PTX_CUH_
#define SLUICE_TESTS_EMULATOR_INCLUDE_CUDA_KERNELS_PTX_CUH_

#include <cuda.h>

#include <cstddef>
#include <cstdint>

#include "cuda/kernels/access.cuh"

namespace sluice::cuda::ptx {

std::byte* DynamicShared();
uint32_t SharedAddress(const void* shared);
inline Piece LoadOnce(const void* aligned) { return *static_cast<const Piece*>(aligned); }
inline uint32_t Permute(uint32_t low, uint32_t high, uint32_t selectors) {
  if ((selectors & 0x8888) != 0) emulator::Misused("prmt was asked for a byte's sign");
  return __byte_perm(low, high, selectors);
}
inline int DotUnsignedBySigned(uint32_t a, int b, int sum) {
  for (int i = 0; i < 32; i += 8) sum += static_cast<uint8_t>(a >> i) * static_cast<int8_t>(b >> i);
  return sum;
}
template <class T>
void Pin(T& /*value*/) {}

void AwaitPreviousKernel();
inline void LetNextKernelStart() {}

void PrefetchToL2(const void* aligned, uint32_t bytes);

class alignas(8) Barrier {
 public:
  void Init(uint32_t count) { *this = {}, count_ = pending_ = count; }
  void Arrive() { ArriveExpecting(0); }
  void ArriveExpecting(uint32_t bytes);
  void Await(uint32_t phase);

 private:
  friend void CopyBox(const CUtensorMap& map, int32_t row, int32_t col, void* shared,
                      Barrier& barrier);
  void EndPhaseIfDue();

  uint16_t count_;
  uint16_t pending_;
  int32_t bytes_ : 31;
  uint32_t parity_ : 1;
};

void CopyBox(const CUtensorMap& map, int32_t row, int32_t col, void* shared, Barrier& barrier);

inline void FenceForAsync() {}
inline void BeginWgmmas() {}
void Wgmma(float (&d)[64], uint64_t a, uint64_t b);
void CommitWgmmas();
void AwaitWgmmas(size_t pending);
template <int kPending>
void AwaitWgmmas() {
  AwaitWgmmas(kPending);
}

}  // namespace sluice::cuda::ptx

#endif  // SLUICE_TESTS_EMULATOR_INCLUDE_CUDA_KERNELS_PTX_CUH_
