// Tensor cores and asynchronous copies, as the PTX ISA's manual gives them. What is asynchronous
// takes effect only when it is waited for, and its memory may not be touched until then.

#include <array>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <utility>
#include <vector>

#include "cuda/kernels/ptx.cuh"
#include "tests/emulator/emulator.h"

namespace sluice::cuda::ptx {
namespace {

using emulator::Misused;

// One thread's operations, in the groups that it has committed.
class Pending {
 public:
  void Add(const std::function<void()>& operation) { open_.push_back(operation); }
  void Commit() {
    groups_.emplace_back();
    groups_.back().swap(open_);
  }
  void Await(size_t left) {
    for (; groups_.size() > left; groups_.pop_front()) {
      for (const auto& operation : groups_.front()) operation();
    }
  }

 private:
  std::vector<std::function<void()>> open_;
  std::deque<std::vector<std::function<void()>>> groups_;
};

Pending wgmmas[1024];
// TMA's copies, by the barrier that counts them.
std::map<const Barrier*, std::vector<std::function<void()>>> copies;

// Where the dynamic shared memory starts: aligned as CUDA promises, and no more.
constexpr uint32_t kSharedBase = 1040;

// The 16 bytes that the 128-byte swizzle keeps for that address.
std::byte* Swizzled(uint32_t address) {
  return DynamicShared() + ((address ^ (address >> 3 & 0x70)) - kSharedBase);
}

// 16 elements of a row of wgmma's operand, in the 128-byte swizzle.
using Elements = std::array<uint16_t, 16>;
Elements ReadRow(uint64_t descriptor, unsigned row) {
  if (descriptor >> 62 != 1) Misused("wgmma has a layout that is not emulated");
  const uint32_t start = (descriptor & 0x3FFF) * 16;
  const uint32_t to_next_eight = (descriptor >> 32 & 0x3FFF) * 16;
  Elements elements;
  for (unsigned half = 0; half < 2; ++half) {
    const uint32_t address = start + row / 8 * to_next_eight + row % 8 * 128 + 16 * half;
    std::memcpy(&elements[8 * half], Swizzled(address), 16);
  }
  return elements;
}

// What a thread multiplies: its two rows of a, and then its 32 of b.
using Operands = std::array<Elements, 34>;
Operands ReadOperands(uint64_t a, uint64_t b) {
  const unsigned lane = threadIdx.x % 32;
  Operands rows;
  for (unsigned i = 0; i < 2; ++i)
    rows[i] = ReadRow(a, threadIdx.x / 32 % 4 * 16 + 8 * i + lane / 4);
  for (unsigned i = 0; i < 32; ++i) rows[2 + i] = ReadRow(b, i / 2 * 8 + lane % 4 * 2 + i % 2);
  return rows;
}

}  // namespace

uint32_t SharedAddress(const void* shared) {
  return kSharedBase + (static_cast<const std::byte*>(shared) - DynamicShared());
}

// A prefetch cannot fault, but this one is held to the allocation all the same.
void PrefetchToL2(const void* aligned, uint32_t bytes) {
  if ((reinterpret_cast<uintptr_t>(aligned) | bytes) % 16 != 0 ||
      !emulator::Holds(aligned, bytes, cudaMemoryTypeDevice)) {
    Misused("a prefetch is misaligned or out of bounds");
  }
}

void Barrier::ArriveExpecting(uint32_t bytes) {
  if (pending_-- == 0) Misused("too many threads arrived at an mbarrier");
  bytes_ += static_cast<int32_t>(bytes);
  EndPhaseIfDue();
}

void Barrier::EndPhaseIfDue() {
  if (pending_ != 0 || bytes_ != 0) return;
  pending_ = count_;
  parity_ ^= 1;
}

void Barrier::Await(uint32_t phase) {
  emulator::SleepUntil([&] {
    if (pending_ == 0) {
      for (const auto& copy : std::exchange(copies[this], {})) copy();
    }
    return parity_ != phase % 2;
  });
}

void CopyBox(const CUtensorMap& map, int32_t row, int32_t col, void* shared, Barrier& barrier) {
  const uint32_t start = SharedAddress(shared);
  const uint32_t bytes = map.box_rows * 128;
  if (start % 1024 != 0) Misused("a swizzled box is misaligned");
  std::memset(shared, 0xFF, bytes);  // NaN
  copies[&barrier].emplace_back([=, &barrier] {
    for (uint32_t at = 0; at < bytes; at += 16) {
      const uint64_t r = row + at / 128, c = col + at % 128 / 2;
      std::memset(Swizzled(start + at), 0, 16);
      if (r >= map.rows || c >= map.cols) continue;
      std::memcpy(Swizzled(start + at), map.data + r * map.stride + 2 * c,
                  2 * Least(map.cols - c, 8));
    }
    barrier.bytes_ -= static_cast<int32_t>(bytes);
    barrier.EndPhaseIfDue();
  });
}

void Wgmma(float (&d)[64], uint64_t a, uint64_t b) {
  wgmmas[threadIdx.x].Add([&d, a, b, rows = ReadOperands(a, b)] {
    if (rows != ReadOperands(a, b)) Misused("shared memory changed under a wgmma");
    for (unsigned i = 0; i < 64; ++i) {
      const uint16_t* left = rows[i / 2 % 2].data();
      const uint16_t* right = rows[2 + i / 4 * 2 + i % 2].data();
      float sum = d[i];
      for (unsigned k = 0; k < 16; ++k) {
        sum += __uint_as_float(uint32_t{left[k]} << 16) * __uint_as_float(uint32_t{right[k]} << 16);
      }
      d[i] = sum;
    }
  });
}
void CommitWgmmas() { wgmmas[threadIdx.x].Commit(); }
void AwaitWgmmas(size_t pending) { wgmmas[threadIdx.x].Await(pending); }

}  // namespace sluice::cuda::ptx

CUresult cuTensorMapEncodeTiled(CUtensorMap* map, CUtensorMapDataType /*type*/, cuuint32_t rank,
                                void* data, const cuuint64_t* sizes, const cuuint64_t* strides,
                                const cuuint32_t* box, const cuuint32_t* /*steps*/,
                                CUtensorMapInterleave /*interleave*/,
                                CUtensorMapSwizzle /*swizzle*/,
                                CUtensorMapL2promotion /*promotion*/,
                                CUtensorMapFloatOOBfill /*fill*/) {
  *map = {static_cast<const std::byte*>(data), sizes[1], sizes[0], strides[0], box[1]};
  const bool valid = rank == 2 && (reinterpret_cast<uintptr_t>(data) | strides[0]) % 16 == 0 &&
                     (sizes[0] - 1) >> 32 == 0 && (sizes[1] - 1) >> 32 == 0 &&
                     strides[0] >> 40 == 0 && box[0] == 64 && box[1] - 1 < 256;
  return valid ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function,
                                             unsigned /*version*/, unsigned long long /*flags*/) {
  const bool known = std::strcmp(name, "cuTensorMapEncodeTiled") == 0;
  *function = known ? reinterpret_cast<void*>(cuTensorMapEncodeTiled) : nullptr;
  return cudaSuccess;
}
