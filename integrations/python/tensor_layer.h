// A layer's weight and bias, read where PyTorch keeps them. Either can change at any time and leave
// no trace, so they are borrowed anew for each call.
#ifndef SLUICE_INTEGRATIONS_PYTHON_TENSOR_LAYER_H_
#define SLUICE_INTEGRATIONS_PYTHON_TENSOR_LAYER_H_

#include <nanobind/nanobind.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <type_traits>
#include <utility>

#include "backend/dtype.h"
#include "integrations/python/tensor.h"
#include "sluice/sluice.hpp"

namespace sluice::python {

class TensorLayer {
 public:
  // `form` is as in sluice/torch/_references.py. The rank is 2, or 3 with a matrix for each expert.
  TensorLayer(nb::handle weight, nb::handle bias, int form, size_t rank)
      : weight_(Tensor::InPlace(weight, rank, form >> 2)),
        data_(weight_.data()),
        count_(rank == 3 ? weight_.Size(0) : 1),
        precision_((form & 2) != 0 ? SLUICE_PRECISION_FAST : SLUICE_PRECISION_FULL) {
    const std::array<int64_t, 4> strides = weight_.Strides();
    const int64_t element = weight_.ElementBytes();
    size_t outer = rank - 2, inner = rank - 1;
    transposed_ = (form & 1) != 0;
    if (strides[inner] != 1) {  // a transposed view
      std::swap(outer, inner);
      transposed_ = !transposed_;
    }
    rows_ = weight_.Size(outer);
    cols_ = weight_.Size(inner);
    row_bytes_ = (rows_ > 1 ? strides[outer] : cols_) * element;
    matrix_bytes_ = count_ > 1 ? strides[0] * element : 0;
    const bool overlaps = row_bytes_ < cols_ * element || (count_ > 1 && matrix_bytes_ <= 0);
    if (strides[inner] != 1 || overlaps || rows_ * cols_ * count_ == 0) throw Unfit();
    if (element == 1) {
      const BlockSize block = BlockOf(weight_.dtype());
      cols_ = cols_ / static_cast<int64_t>(block.bytes) * static_cast<int64_t>(block.values);
    }
    if (bias.is_none()) return;
    bias_ = Tensor::Floats(bias, count_, outputs());
    biases_ = View(bias_->data(), count_, outputs(), outputs() * kFloatBytes, SLUICE_F32);
  }

  sluice_dtype dtype() const { return weight_.dtype(); }
  int64_t count() const { return count_; }
  int64_t outputs() const { return transposed_ ? cols_ : rows_; }

  // Keeps the first half of the outputs.
  TensorLayer SplitOffSecondHalf() {
    if (outputs() % 2 != 0) throw Unfit();
    (transposed_ ? cols_ : rows_) /= 2;
    biases_.cols = outputs();
    TensorLayer second = *this;
    second.data_ += outputs() * (transposed_ ? weight_.ElementBytes() : row_bytes_);
    if (bias_) second.biases_.data = bias_->data() + outputs() * kFloatBytes;
    return second;
  }

  // As Weights or a Stack. It needs no GIL.
  template <class Handle>
  Handle Borrow(sluice::Context& context, bool interleaved = false) const {
    const sluice_matrix first = View(data_, rows_, cols_, row_bytes_, weight_.dtype());
    const Arrangement arrangement{transposed_, interleaved};
    if constexpr (std::is_same_v<Handle, Weights>) {
      return {context,       first,      static_cast<const float*>(biases_.data),
              SLUICE_BORROW, precision_, arrangement};
    } else {
      return {context,
              first,
              static_cast<int32_t>(count_),
              matrix_bytes_,
              bias_ ? &biases_ : nullptr,
              SLUICE_BORROW,
              precision_,
              arrangement};
    }
  }

 private:
  static constexpr int64_t kFloatBytes = sizeof(float);

  Tensor weight_;
  std::byte* data_;
  int64_t count_;
  sluice_precision precision_;
  bool transposed_;  // in memory, it is [inputs, outputs]
  int64_t rows_;
  int64_t cols_;
  int64_t row_bytes_;
  int64_t matrix_bytes_;
  std::optional<Tensor> bias_;
  sluice_matrix biases_{};
};

}  // namespace sluice::python

#endif  // SLUICE_INTEGRATIONS_PYTHON_TENSOR_LAYER_H_
