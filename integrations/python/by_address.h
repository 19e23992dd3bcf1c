// Layers and attention on host memory that Python names by its address. Exporting a tensor through
// DLPack costs more than a small layer does. The caller checks each shape, and keeps the memory.
#ifndef SLUICE_INTEGRATIONS_PYTHON_BY_ADDRESS_H_
#define SLUICE_INTEGRATIONS_PYTHON_BY_ADDRESS_H_

#include <array>
#include <cstdint>
#include <deque>
#include <optional>
#include <stdexcept>
#include <string>
#include <tuple>
#include <vector>

#include "integrations/python/shared_context.h"
#include "sluice/sluice.hpp"

namespace sluice::python {

// Dense rows: their address, count, length and dtype.
using Rows = std::tuple<uintptr_t, int64_t, int64_t, sluice_dtype>;
// Weights and their outputs.
using Part = std::tuple<const Weights*, int64_t>;
// The address of [batch][head][token][size], its dtype, its shape, and its strides in elements.
using Batch = std::tuple<uintptr_t, sluice_dtype, std::array<int64_t, 4>, std::array<int64_t, 4>>;

template <class T>
const T* At(uintptr_t address) {
  return reinterpret_cast<const T*>(address);  // NOLINT(*-int-to-ptr)
}

inline int64_t ElementBytes(sluice_dtype dtype) { return dtype == SLUICE_F32 ? 4 : 2; }

inline sluice_matrix ViewOf(const Rows& rows) {
  const auto& [address, count, length, dtype] = rows;
  return View(At<void>(address), count, length, 0, dtype);
}

// A PyTorch bias can change at any time and leave no trace, so it is read anew for each call.
class Biased {
 public:
  // The part's f32 bias starts `first` values after `bias`, which is 0 for none.
  Biased(const Part& part, uintptr_t bias, int64_t first = 0) : plain_(std::get<0>(part)) {
    if (bias != 0) slice_ = plain_->Slice(0, std::get<1>(part), At<float>(bias) + first);
  }

  const Weights& operator*() const { return slice_ ? *slice_ : *plain_; }

 private:
  const Weights* plain_;
  std::optional<Weights> slice_;
};

// The outputs of the parts lie side by side, in `out` as in `bias`.
inline void LinearAt(Context& context, const std::vector<Part>& parts, uintptr_t bias,
                     const Rows& x, const Rows& out) {
  context.Run({}, [&](sluice::Context& c) {
    const auto& [address, rows, outputs, dtype] = out;
    const int64_t element = ElementBytes(dtype);
    int64_t first = 0;
    for (const Part& part : parts) {
      const int64_t count = std::get<1>(part);
      c.Linear(*Biased(part, bias, first), ViewOf(x),
               View(At<void>(address + first * element), rows, count, outputs * element, dtype));
      first += count;
    }
  });
}

// `parts` and `biases` are those of gate, up and down, or of the last two.
inline void FfnAt(Context& context, sluice_activation f, float limit, float up_offset,
                  const std::vector<Part>& parts, const std::vector<uintptr_t>& biases,
                  const Rows& x, const Rows& out) {
  context.Run({}, [&](sluice::Context& c) {
    const auto layer = [&](size_t i) { return Biased(parts.at(i), biases.at(i)); };
    const size_t up = parts.size() - 2;
    std::optional<Biased> gate;
    if (up != 0) gate = layer(0);
    c.Ffn(f, gate ? &**gate : nullptr, *layer(up), *layer(up + 1), ViewOf(x), ViewOf(out),
          {limit, up_offset});
  });
}

// As FfnAt, with a part for each expert in each layer, and a row for each in each bias. `chosen` is
// int64 and `weights` f32. As in transformers, an index equal to the count of experts is skipped.
inline void ExpertsAt(Context& context, sluice_activation f, float limit, float up_offset,
                      const std::vector<std::vector<Part>>& layers,
                      const std::vector<uintptr_t>& biases, int64_t per_token, uintptr_t chosen,
                      uintptr_t weights, const Rows& x, const Rows& out) {
  context.Run({}, [&](sluice::Context& c) {
    const size_t up = layers.size() - 2;
    const auto count = static_cast<int64_t>(layers.at(up).size());
    std::deque<Biased> kept;
    const auto layer = [&](size_t i, int64_t expert) -> const Weights& {
      const Part& part = layers.at(i).at(expert);
      return *kept.emplace_back(part, biases.at(i), expert * std::get<1>(part));
    };
    std::vector<sluice_expert> table(count);
    std::vector<int32_t> slots(std::get<1>(x) * per_token, -1);
    for (size_t slot = 0; slot < slots.size(); ++slot) {
      const int64_t expert = At<int64_t>(chosen)[slot];
      if (expert < 0 || expert > count) {
        throw std::out_of_range("the router chose expert " + std::to_string(expert) + " of " +
                                std::to_string(count));
      }
      if (expert == count) continue;
      slots[slot] = static_cast<int32_t>(expert);
      if (table[expert].up != nullptr) continue;
      table[expert] =
          Expert(up != 0 ? &layer(0, expert) : nullptr, layer(up, expert), layer(up + 1, expert));
    }
    c.Experts(f, table, {per_token, slots.data(), At<float>(weights)}, ViewOf(x), ViewOf(out),
              {limit, up_offset});
  });
}

inline sluice_heads SequenceOf(const Batch& batch, int64_t index) {
  const auto& [address, dtype, shape, strides] = batch;
  const int64_t element = ElementBytes(dtype);
  const int64_t head_bytes = shape[1] > 1 ? strides[1] * element : 0;
  const int64_t token_bytes = shape[2] > 1 ? strides[2] * element : 0;
  return HeadsView(At<void>(address + index * strides[0] * element), shape[2], shape[1], shape[3],
                   token_bytes, head_bytes, dtype);
}

// `mask` has one head. With `causal`, the last query sees the last key. `sinks` is f32, or 0.
inline void AttentionAt(Context& context, const Batch& q, const Batch& k, const Batch& v,
                        const std::optional<Batch>& mask, bool causal, float scale, float softcap,
                        uintptr_t sinks, const Batch& out) {
  context.Run({}, [&](sluice::Context& c) {
    AttentionOptions options{scale, softcap, causal};
    options.sinks = At<float>(sinks);
    for (int64_t i = 0; i < std::get<2>(q)[0]; ++i) {
      sluice_matrix rows{};
      if (mask) {
        const sluice_heads own = SequenceOf(*mask, i);
        rows = View(own.data, own.tokens, own.size, own.token_bytes, own.dtype);
      }
      options.mask = mask ? &rows : nullptr;
      c.Attention(SequenceOf(q, i), SequenceOf(k, i), SequenceOf(v, i), SequenceOf(out, i),
                  options);
    }
  });
}

}  // namespace sluice::python

#endif  // SLUICE_INTEGRATIONS_PYTHON_BY_ADDRESS_H_
