// Arrays of two or three dimensions, as the library's matrices and heads.
#ifndef SLUICE_INTEGRATIONS_PYTHON_VIEWS_H_
#define SLUICE_INTEGRATIONS_PYTHON_VIEWS_H_

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>

#include <cstdint>
#include <optional>
#include <utility>

#include "sluice/sluice.hpp"

namespace sluice::python {

namespace nb = nanobind;

using Input = nb::ndarray<nb::ro, nb::ndim<2>>;
using Output = nb::ndarray<nb::ndim<2>>;
using HeadsInput = nb::ndarray<nb::ro, nb::ndim<3>>;
using HeadsOutput = nb::ndarray<nb::ndim<3>>;
using Bias = nb::ndarray<const float, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
using Columns = std::optional<nb::ndarray<const int32_t, nb::ndim<1>, nb::c_contig>>;

inline sluice_dtype DtypeOf(nb::dlpack::dtype dtype) {
  using Code = nb::dlpack::dtype_code;
  const auto is = [&](Code code, uint8_t bits) {
    return dtype == nb::dlpack::dtype{static_cast<uint8_t>(code), bits, 1};
  };
  if (is(Code::Float, 32)) return SLUICE_F32;
  if (is(Code::Float, 16)) return SLUICE_F16;
  if (is(Code::Bfloat, 16)) return SLUICE_BF16;
  throw nb::type_error("expected float32, float16 or bfloat16");
}

inline sluice_memory MemoryOf(int device) {
  if (device == nb::device::cuda::value || device == nb::device::cuda_managed::value) {
    return SLUICE_CUDA;
  }
  if (device == nb::device::cpu::value || device == nb::device::cuda_host::value)
    return SLUICE_HOST;
  throw nb::type_error("expected host or CUDA memory");
}

// For an array of bytes: their dtype, and the values in a row.
using Format = std::optional<std::pair<sluice_dtype, int64_t>>;

// The stride of a dimension of size 1 means nothing, and may be anything.
template <class Array>
sluice_matrix MatrixOf(const Array& array, const Format& format = {}) {
  const auto rows = static_cast<int64_t>(array.shape(0));
  const auto cols = static_cast<int64_t>(array.shape(1));
  const bool strided = rows > 1 && cols > 0;
  if ((rows > 0 && cols > 1 && array.stride(1) != 1) || (strided && array.stride(0) == 0)) {
    throw nb::value_error("expected separate, contiguous rows");
  }
  const int64_t row_bytes = strided ? array.stride(0) * static_cast<int64_t>(array.itemsize()) : 0;
  sluice_matrix view = sluice::View(array.data(), rows, format ? format->second : cols, row_bytes,
                                    format ? format->first : DtypeOf(array.dtype()));
  view.memory = MemoryOf(array.device_type());
  return view;
}

// `array` is [head][token][size].
template <class Array>
sluice_heads HeadsOf(const Array& array, const Format& format = {}) {
  const auto stride = [&](size_t dimension) -> int64_t {
    if (array.shape(dimension) <= 1 || array.size() == 0) return 0;
    if (dimension == 2 ? array.stride(2) != 1 : array.stride(dimension) == 0) {
      throw nb::value_error("expected separate, contiguous vectors");
    }
    return array.stride(dimension) * static_cast<int64_t>(array.itemsize());
  };
  stride(2);
  sluice_heads view = sluice::HeadsView(array.data(), array.shape(1), array.shape(0),
                                        format ? format->second : array.shape(2), stride(1),
                                        stride(0), format ? format->first : DtypeOf(array.dtype()));
  view.memory = MemoryOf(array.device_type());
  return view;
}

template <class Array>
auto* DataOf(const std::optional<Array>& array) {
  return array ? array->data() : nullptr;
}

}  // namespace sluice::python

#endif  // SLUICE_INTEGRATIONS_PYTHON_VIEWS_H_
