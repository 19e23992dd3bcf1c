// The checked arguments of the calls that run several layers on one input.
#ifndef SLUICE_BACKEND_LAYERS_H_
#define SLUICE_BACKEND_LAYERS_H_

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>

#include "backend/attention.h"
#include "backend/backend.h"
#include "backend/list_view.h"
#include "backend/matrix.h"

namespace sluice {

// A slice of packed weights starts at a multiple of this, which is whole panels on every CPU.
inline constexpr size_t kSliceAlignment = 32;

inline constexpr size_t kMaxGroupLayers = 64;

// One layer of a sluice_linear_group.
struct Linear {
  const Weights* weights;
  Matrix out;
};

// Matrices of one shape and dtype, evenly spaced.
struct Matrices {
  Matrix operator[](size_t index) const {
    Matrix matrix = first;
    matrix.data += index * stride;
    return matrix;
  }

  Matrix first;
  size_t count = 1;
  size_t stride = 0;  // in bytes
};

// What a sluice_stack is.
struct Stack {
  const Weights* weights;  // describes every matrix, and reaches each by its index
  size_t count;
  // The caller's memory; empty if packed.
  Matrices borrowed;
  Matrix borrowed_biases;
  mutable std::atomic<size_t> owners{1};  // its handle, and each use in a recording
};

inline constexpr size_t kMaxExpertsPerToken = 8192;

// A sluice_routing. Slot number token * per_token + j is a token's j-th choice.
struct Routing {
  static constexpr int32_t kNoExpert = -1;

  size_t slots() const { return tokens * per_token; }
  float WeightOf(size_t slot) const { return weights != nullptr ? weights[slot] : 1.0f; }
  bool Skips(size_t slot) const { return experts[slot] == kNoExpert || WeightOf(slot) == 0; }

  Routing Rows(size_t first, size_t count) const {
    const size_t slot = first * per_token;
    return {count, per_token, experts + slot, weights != nullptr ? weights + slot : nullptr};
  }

  // Fails if a slot names none of `count` experts.
  void Check(size_t count) const {
    for (size_t slot = 0; slot < slots(); ++slot) {
      if (experts[slot] >= kNoExpert && experts[slot] < static_cast<int64_t>(count)) continue;
      Fail(SLUICE_INVALID_ARGUMENT,
           "routing names expert %d in slot %zu of token %zu, but count is %zu; expected an index "
           "below that, or -1",
           experts[slot], slot % per_token, slot / per_token, count);
    }
  }

  // Calls visit(index) for each expert that a slot names, of `count`. Unless there are more than
  // kRemembered, each is visited only once.
  template <class Visit>
  void ForEachNamed(size_t count, const Visit& visit) const {
    constexpr size_t kRemembered = 1024;
    int32_t visited[kRemembered];
    std::fill_n(visited, std::min(count, kRemembered), kNoExpert);
    for (size_t slot = 0; slot < slots(); ++slot) {
      if (experts[slot] == kNoExpert) continue;
      const auto index = static_cast<size_t>(experts[slot]);
      if (visited[index % kRemembered] == experts[slot]) continue;
      visited[index % kRemembered] = experts[slot];
      visit(index);
    }
  }

  size_t tokens;
  size_t per_token;
  const int32_t* experts;
  const float* weights;  // null for all ones
};

struct ExpertLayers {
  const Weights* gate;  // null if ungated
  const Weights* up;    // null if the expert is a linear layer
  const Weights* down;
  size_t matrix = 0;  // its index in each of those, if they are stacks
};

// A sluice_experts, or a sluice_stack_experts.
struct Mixture {
  // Which experts have been checked, and may be read.
  enum class Known : uint8_t { kNamed, kAll, kAllAlike };

  // Calls visit(expert) for enough of those to see every shape among them.
  template <class Visit>
  void ForEachShape(const Visit& visit) const {
    const auto visit_index = [&](size_t index) { visit(experts[index]); };
    if (known == Known::kNamed) return routing.ForEachNamed(experts.size(), visit_index);
    const size_t count =
        known == Known::kAll ? experts.size() : std::min<size_t>(experts.size(), 1);
    for (size_t i = 0; i < count; ++i) visit_index(i);
  }

  sluice_activation f;
  Gating gating;
  ListView<ExpertLayers> experts;
  Known known;
  bool linear;  // each expert is only its `down`
  Routing routing;
};

}  // namespace sluice

#endif  // SLUICE_BACKEND_LAYERS_H_
