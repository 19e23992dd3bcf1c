// sluice._native: sluice.hpp on two-dimensional arrays, without the GIL. The Python package around
// it deals with shapes, outputs and names. _native.pyi has the types.

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <cstdint>
#include <exception>
#include <optional>
#include <string>
#include <utility>

#include "integrations/python/shared_context.h"
#include "sluice/sluice.hpp"

namespace nb = nanobind;

namespace {

using sluice::python::Context;
using sluice::python::Stream;
using sluice::python::WithoutGil;

using Input = nb::ndarray<nb::ro, nb::ndim<2>>;
using Output = nb::ndarray<nb::ndim<2>>;
using Bias = nb::ndarray<const float, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
using Columns = std::optional<nb::ndarray<const int32_t, nb::ndim<1>, nb::c_contig>>;

sluice_dtype DtypeOf(nb::dlpack::dtype dtype) {
  using Code = nb::dlpack::dtype_code;
  const auto is = [&](Code code, uint8_t bits) {
    return dtype == nb::dlpack::dtype{static_cast<uint8_t>(code), bits, 1};
  };
  if (is(Code::Float, 32)) return SLUICE_F32;
  if (is(Code::Float, 16)) return SLUICE_F16;
  if (is(Code::Bfloat, 16)) return SLUICE_BF16;
  throw nb::type_error("expected float32, float16 or bfloat16");
}

// For an array of bytes: their dtype, and the values in a row.
using Format = std::optional<std::pair<sluice_dtype, int64_t>>;

// The stride of a dimension of size 1 means nothing, and may be anything.
template <class Array>
sluice_matrix View(const Array& array, const Format& format = {}) {
  const auto rows = static_cast<int64_t>(array.shape(0));
  const auto cols = static_cast<int64_t>(array.shape(1));
  const bool strided = rows > 1 && cols > 0;
  if ((rows > 0 && cols > 1 && array.stride(1) != 1) || (strided && array.stride(0) == 0)) {
    throw nb::value_error("expected separate, contiguous rows");
  }
  const int64_t row_bytes = strided ? array.stride(0) * static_cast<int64_t>(array.itemsize()) : 0;
  sluice_matrix view = sluice::View(array.data(), rows, format ? format->second : cols, row_bytes,
                                    format ? format->first : DtypeOf(array.dtype()));
  const int device = array.device_type();
  if (device == nb::device::cuda::value || device == nb::device::cuda_managed::value) {
    view.memory = SLUICE_CUDA;
  } else if (device != nb::device::cpu::value && device != nb::device::cuda_host::value) {
    throw nb::type_error("expected host or CUDA memory");
  }
  return view;
}

sluice::Weights Load(Context& context, Stream stream, const sluice_matrix& matrix,
                     const float* bias, sluice_storage storage, sluice_precision precision) {
  std::optional<sluice::Weights> weights;
  context.Run(stream,
              [&](sluice::Context& c) { weights.emplace(c, matrix, bias, storage, precision); });
  return std::move(weights).value();
}

struct Weights {
  Weights(Context& context, Stream stream, const Input& matrix, const Format& format,
          const std::optional<Bias>& bias, bool borrow, bool fast)
      : weights(Load(context, stream, View(matrix, format), bias ? bias->data() : nullptr,
                     borrow ? SLUICE_BORROW : SLUICE_PACK,
                     fast ? SLUICE_PRECISION_FAST : SLUICE_PRECISION_FULL)),
        borrowed(borrow ? matrix : Input()) {}

  sluice::Weights weights;
  Input borrowed;  // keeps that memory alive
};

void Translate(const std::exception_ptr& exception, void* /*payload*/) {
  try {
    std::rethrow_exception(exception);
  } catch (const sluice::Error& error) {
    const bool invalid = error.status() == SLUICE_INVALID_ARGUMENT;
    // %s decodes leniently: the message may quote part of a name that the user gave.
    PyErr_Format(invalid ? PyExc_ValueError : PyExc_RuntimeError, "%s", error.what());
  }
}

void Activate(Context& context, Stream stream, sluice_activation f, const Input& x,
              const Output& out) {
  context.Run(stream, [&](sluice::Context& c) { c.Activate(f, View(x), View(out)); });
}

void Gate(Context& context, Stream stream, sluice_activation f, float limit, float up_offset,
          const Input& gate, const Input& up, const Output& out) {
  context.Run(stream, [&](sluice::Context& c) {
    c.Gate(f, View(gate), View(up), View(out), {limit, up_offset});
  });
}

void Softmax(Context& context, Stream stream, float scale, float softcap, const Columns& begin,
             const Columns& end, const Input& x, const Output& out) {
  const sluice::SoftmaxOptions options{scale, softcap, begin ? begin->data() : nullptr,
                                       end ? end->data() : nullptr};
  context.Run(stream, [&](sluice::Context& c) { c.Softmax(View(x), View(out), options); });
}

void Convert(Context& context, Stream stream, const Input& x, const Format& from, const Output& out,
             const Format& to) {
  context.Run(stream, [&](sluice::Context& c) { c.Convert(View(x, from), View(out, to)); });
}

std::optional<std::string> Warning(Context& context) {
  std::optional<std::string> warning;
  context.Run({}, [&](sluice::Context& c) {
    if (c.warning() != nullptr) warning = c.warning();
  });
  return warning;
}

void Linear(Context& context, Stream stream, const Weights& weights, const Input& x,
            const Output& out) {
  context.Run(stream, [&](sluice::Context& c) { c.Linear(weights.weights, View(x), View(out)); });
}

void Ffn(Context& context, Stream stream, sluice_activation f, float limit, float up_offset,
         const Weights* gate, const Weights& up, const Weights& down, const Input& x,
         const Output& out) {
  context.Run(stream, [&](sluice::Context& c) {
    c.Ffn(f, gate != nullptr ? &gate->weights : nullptr, up.weights, down.weights, View(x),
          View(out), {limit, up_offset});
  });
}

void Read(const Weights& weights, const Format& format, const Output& out) {
  const WithoutGil released;
  weights.weights.Read(View(out, format));
}

}  // namespace

NB_MODULE(_native, m) {
  nb::set_leak_warnings(false);  // a daemon thread's default context outlives the interpreter
  nb::register_exception_translator(Translate);
  // A converted copy would be wasteful as an input, and lose the result as an output.
  const auto array = [](const char* name) { return nb::arg(name).noconvert(); };
  const auto stream = nb::arg("stream").none();

  m.def("version", sluice_version);
  m.def("note_fork", [] { ++sluice::python::forks; });
  m.def("backends", sluice::Backends);

  nb::class_<Context>(m, "Context")
      .def(nb::init<std::string, int32_t, int32_t>(), nb::arg("backend"), nb::arg("threads"),
           nb::arg("offload_mib"))
      .def_prop_ro("backend", [](const Context& context) { return (*context).backend(); })
      .def_prop_ro("threads", [](const Context& context) { return (*context).threads(); })
      .def_prop_ro("warning", Warning)
      .def("activate", Activate, stream, nb::arg("f"), array("x"), array("out"))
      .def("gate", Gate, stream, nb::arg("f"), nb::arg("limit"), nb::arg("up_offset"),
           array("gate"), array("up"), array("out"))
      .def("softmax", Softmax, stream, nb::arg("scale"), nb::arg("softcap"), array("begin").none(),
           array("end").none(), array("x"), array("out"))
      .def("convert", Convert, stream, array("x"), nb::arg("source").none(), array("out"),
           nb::arg("target").none())
      .def("linear", Linear, stream, nb::arg("weights"), array("x"), array("out"))
      .def("ffn", Ffn, stream, nb::arg("f"), nb::arg("limit"), nb::arg("up_offset"),
           nb::arg("gate").none(), nb::arg("up"), nb::arg("down"), array("x"), array("out"));

  nb::class_<Weights>(m, "Weights")
      .def(nb::init<Context&, Stream, const Input&, const Format&, const std::optional<Bias>&, bool,
                    bool>(),
           nb::arg("context"), stream, array("matrix"), nb::arg("format").none(),
           nb::arg("bias").none(), nb::arg("borrow"), nb::arg("fast"))
      .def_prop_ro("backend", [](const Weights& weights) { return weights.weights.backend(); })
      .def("read", Read, nb::arg("format").none(), array("out"));
}
