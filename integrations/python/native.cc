// sluice._native: sluice.hpp on two-dimensional arrays, without the GIL. The Python package around
// it deals with shapes, outputs and names. _native.pyi has the types.

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <cstdint>
#include <exception>
#include <mutex>
#include <optional>
#include <string>

#include "sluice/sluice.hpp"

namespace nb = nanobind;

namespace {

using Input = nb::ndarray<nb::ro, nb::ndim<2>, nb::device::cpu>;
using Output = nb::ndarray<nb::ndim<2>, nb::device::cpu>;
using Bias = nb::ndarray<const float, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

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

// The stride of a dimension of size 1 means nothing, and may be anything.
template <class Array>
sluice_matrix View(const Array& array) {
  const auto rows = static_cast<int64_t>(array.shape(0));
  const auto cols = static_cast<int64_t>(array.shape(1));
  const bool strided = rows > 1 && cols > 0;
  if ((rows > 0 && cols > 1 && array.stride(1) != 1) || (strided && array.stride(0) == 0)) {
    throw nb::value_error("expected separate, contiguous rows");
  }
  const int64_t row_bytes = strided ? array.stride(0) * static_cast<int64_t>(array.itemsize()) : 0;
  return sluice::View(array.data(), rows, cols, row_bytes, DtypeOf(array.dtype()));
}

// Python threads that share a context take turns.
class Context {
 public:
  Context(const std::string& backend, int32_t threads) : context_(backend, threads) {}

  const sluice::Context& operator*() const { return context_; }

  template <class Call>
  auto WithoutGil(const Call& call) {
    const nb::gil_scoped_release release;
    const std::lock_guard<std::mutex> lock(mutex_);
    return call(context_);
  }

 private:
  std::mutex mutex_;
  sluice::Context context_;
};

struct Weights {
  Weights(Context& context, const Input& matrix, const std::optional<Bias>& bias, bool borrow)
      : weights(context.WithoutGil([&, view = View(matrix)](sluice::Context& c) {
          return sluice::Weights(c, view, bias ? bias->data() : nullptr,
                                 borrow ? SLUICE_BORROW : SLUICE_PACK);
        })),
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

void Activate(Context& context, sluice_activation f, const Input& x, const Output& out) {
  context.WithoutGil([&](sluice::Context& c) { c.Activate(f, View(x), View(out)); });
}

void Gate(Context& context, sluice_activation f, float limit, float up_offset, const Input& gate,
          const Input& up, const Output& out) {
  context.WithoutGil([&](sluice::Context& c) {
    c.Gate(f, View(gate), View(up), View(out), {limit, up_offset});
  });
}

void Linear(Context& context, const Weights& weights, const Input& x, const Output& out) {
  context.WithoutGil([&](sluice::Context& c) { c.Linear(weights.weights, View(x), View(out)); });
}

void Ffn(Context& context, sluice_activation f, float limit, float up_offset, const Weights* gate,
         const Weights& up, const Weights& down, const Input& x, const Output& out) {
  context.WithoutGil([&](sluice::Context& c) {
    c.Ffn(f, gate != nullptr ? &gate->weights : nullptr, up.weights, down.weights, View(x),
          View(out), {limit, up_offset});
  });
}

void Read(const Weights& weights, const Output& out) {
  const nb::gil_scoped_release release;
  weights.weights.Read(View(out));
}

}  // namespace

NB_MODULE(_native, m) {
  nb::set_leak_warnings(false);  // a daemon thread's default context outlives the interpreter
  nb::register_exception_translator(Translate);
  // A converted copy would be wasteful as an input, and lose the result as an output.
  const auto array = [](const char* name) { return nb::arg(name).noconvert(); };

  m.def("version", sluice_version);
  m.def("backends", sluice::Backends);

  nb::class_<Context>(m, "Context")
      .def(nb::init<const std::string&, int32_t>(), nb::arg("backend"), nb::arg("threads"))
      .def_prop_ro("backend", [](const Context& context) { return (*context).backend(); })
      .def_prop_ro("threads", [](const Context& context) { return (*context).threads(); })
      .def("activate", Activate, nb::arg("f"), array("x"), array("out"))
      .def("gate", Gate, nb::arg("f"), nb::arg("limit"), nb::arg("up_offset"), array("gate"),
           array("up"), array("out"))
      .def("linear", Linear, nb::arg("weights"), array("x"), array("out"))
      .def("ffn", Ffn, nb::arg("f"), nb::arg("limit"), nb::arg("up_offset"), nb::arg("gate").none(),
           nb::arg("up"), nb::arg("down"), array("x"), array("out"));

  nb::class_<Weights>(m, "Weights")
      .def(nb::init<Context&, const Input&, const std::optional<Bias>&, bool>(), nb::arg("context"),
           array("matrix"), nb::arg("bias").none(), nb::arg("borrow"))
      .def_prop_ro("backend", [](const Weights& weights) { return weights.weights.backend(); })
      .def("read", Read, array("out"));
}
