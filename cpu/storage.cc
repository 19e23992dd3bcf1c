#include "cpu/storage.h"

#include <cstring>
#include <new>
#include <utility>

#include "backend/buffer.h"
#include "cpu/cpu.h"
#include "cpu/weights.h"

namespace sluice::cpu {
namespace {

class StoredLayer final : public CpuWeights {
 public:
  StoredLayer(const Target& target, const Team& team, const Matrix& matrix,
              const sluice_weights_options& options)
      : CpuWeights(target, {matrix}, options) {
    TakeBias(options.bias);
    if (options.storage == SLUICE_BORROW || matrix.Empty()) return;
    packed_ = std::make_shared<Buffer>();
    packed_->Reserve(PackedBytes(), "packed weights");
    Pack(team, {matrix}, packed_->data());
  }

  // A null `bias` keeps that of `whole`.
  StoredLayer(const StoredLayer& whole, size_t first, size_t count, const float* bias)
      : CpuWeights(whole, first, count,
                   bias == nullptr ? From(whole.borrowed_bias, first) : nullptr),
        packed_(whole.packed_) {
    TakeBias(bias == nullptr ? From(whole.biases(), first) : bias);
  }

 private:
  static const float* From(const Matrix& row, size_t first) {
    return row.Empty() ? nullptr : reinterpret_cast<const float*>(row.data) + first;
  }

  // Copies it, unless the layer borrows one.
  void TakeBias(const float* bias) {
    if (!borrowed_bias.Empty()) return SetBiases(borrowed_bias);
    if (bias == nullptr || outputs == 0) return;
    bias_.Reserve(SaturatingMulAdd(outputs, sizeof(float)), "the bias");
    std::memcpy(bias_.data(), bias, outputs * sizeof(float));
    SetBiases(RowOfWords(bias_.data(), outputs));
  }

  std::shared_ptr<Buffer> packed_;  // shared with slices
  Buffer bias_;
};

// It lies at the start of its own buffer:   this | packed matrices | packed biases
struct StoredStack : Stack {
  StoredStack(Buffer&& own, const Target& target, const Matrices& matrices,
              const sluice_weights_options& options)
      : Stack{&layers, matrices.count, {}, {}, {1}},
        memory(std::move(own)),
        layers(target, matrices, options) {}

  Buffer memory;
  CpuWeights layers;
};

}  // namespace

std::unique_ptr<Weights> CreateWeights(const Target& target, const Team& team, const Matrix& matrix,
                                       const sluice_weights_options& options) {
  return std::make_unique<StoredLayer>(target, team, matrix, options);
}

std::unique_ptr<Weights> SliceWeights(const Weights& weights, size_t first, size_t outputs,
                                      const float* bias) {
  return std::make_unique<StoredLayer>(static_cast<const StoredLayer&>(weights), first, outputs,
                                       bias);
}

Stack* CreateStack(const Target& target, const Team& team, const Matrices& matrices,
                   const Matrix& biases, const sluice_weights_options& options) {
  constexpr size_t kOwnBytes = RoundUp(sizeof(StoredStack), kCacheLine);
  const bool packs = options.storage == SLUICE_PACK;
  const size_t matrix_bytes = packs ? CpuWeights(target, matrices, options).PackedBytes() : 0;
  const size_t biases_at = SaturatingMulAdd(matrices.count, matrix_bytes, kOwnBytes);
  Buffer memory;
  memory.Reserve(SaturatingMulAdd(biases.rows, packs ? biases.RowBytes() : 0, biases_at),
                 "a stack");
  std::byte* const start = memory.data();
  std::unique_ptr<Stack, void (*)(const Stack*)> owner(
      new (start) StoredStack(std::move(memory), target, matrices, options), ReleaseStack);
  auto& stack = static_cast<StoredStack&>(*owner);
  if (packs) {
    stack.layers.Pack(team, matrices, start + kOwnBytes);
    stack.layers.SetBiases({start + biases_at, biases.rows, biases.cols, biases.RowBytes()});
    CopyRows(biases, stack.layers.biases());
  } else {
    stack.layers.SetBiases(biases);
    stack.borrowed = matrices;
    stack.borrowed_biases = biases;
  }
  return owner.release();
}

void ReleaseStack(const Stack* stack) {
  if (--stack->owners != 0) return;
  auto* stored = const_cast<StoredStack*>(static_cast<const StoredStack*>(stack));
  const Buffer memory = std::move(stored->memory);
  stored->~StoredStack();
}

void ReadStack(const Stack& stack, size_t index, const Matrix& out) {
  OnCpu(*stack.weights).Read(index, out);
}

}  // namespace sluice::cpu
