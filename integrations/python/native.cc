// sluice._native: sluice.hpp on arrays of two or three dimensions, without the GIL. The Python
// package around it deals with shapes, outputs and names. _native.pyi has the types.

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <cstdint>
#include <deque>
#include <exception>
#include <optional>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "backend/dtype.h"
#include "integrations/python/recurrent_calls.h"
#include "integrations/python/shared_context.h"
#include "integrations/python/step_calls.h"
#include "integrations/python/tensor_calls.h"
#include "integrations/python/views.h"
#include "sluice/sluice.hpp"

namespace sluice::python {
namespace {

// make(context), without the GIL.
template <class Make>
auto Made(Context& context, Stream stream, const Make& make) {
  std::optional<std::invoke_result_t<Make, sluice::Context&>> made;
  context.Run(stream, [&](sluice::Context& c) { made = make(c); });
  return std::move(made).value();
}

sluice_storage Storage(bool borrow) { return borrow ? SLUICE_BORROW : SLUICE_PACK; }
sluice_precision Precision(bool fast) {
  return fast ? SLUICE_PRECISION_FAST : SLUICE_PRECISION_FULL;
}

struct Weights {
  Weights(Context& context, Stream stream, const Input& matrix, const Format& format,
          const std::optional<Bias>& bias, bool borrow, bool fast, bool transposed,
          bool interleaved)
      : weights(Made(context, stream,
                     [&](sluice::Context& c) {
                       return sluice::Weights(c, MatrixOf(matrix, format),
                                              bias ? bias->data() : nullptr, Storage(borrow),
                                              Precision(fast), {transposed, interleaved});
                     })),
        borrowed(borrow ? matrix : Input()) {}

  sluice::Weights weights;
  Input borrowed;  // keeps that memory alive
};

// A sluice::Stack.
struct Matrices {
  Matrices(Context& context, const HeadsInput& matrices, const Format& format,
           const std::optional<Input>& biases, bool borrow, bool fast, bool transposed,
           bool interleaved)
      : stack(Made(context, {},
                   [&](sluice::Context& c) {
                     const sluice_heads all = HeadsOf(matrices, format);
                     const sluice_matrix first{all.data,        all.tokens, all.size,
                                               all.token_bytes, all.dtype,  all.memory};
                     const sluice_matrix rows = biases ? MatrixOf(*biases) : sluice_matrix{};
                     if (all.heads > INT32_MAX)
                       throw nb::value_error("a stack has at most 2^31 - 1 matrices");
                     return sluice::Stack(c, first, static_cast<int32_t>(all.heads), all.head_bytes,
                                          biases ? &rows : nullptr, Storage(borrow),
                                          Precision(fast), {transposed, interleaved});
                   })),
        borrowed(borrow ? matrices : HeadsInput()),
        borrowed_biases(borrow ? biases : std::nullopt) {}

  sluice::Stack stack;
  // These keep that memory alive.
  HeadsInput borrowed;
  std::optional<Input> borrowed_biases;
};

nb::object LinearToTensor(Context& context, const Weights& layer, nb::handle x, int64_t outputs) {
  return IntoNewTensor(context, x, outputs, [&](sluice::Context& c, auto... matrices) {
    c.Linear(layer.weights, matrices...);
  });
}

nb::object FfnToTensor(Context& context, sluice_activation f, float limit, float up_offset,
                       const Weights* gate, const Weights& up, const Weights& down, nb::handle x,
                       int64_t outputs) {
  return IntoNewTensor(context, x, outputs, [&](sluice::Context& c, auto... matrices) {
    c.Ffn(f, gate != nullptr ? &gate->weights : nullptr, up.weights, down.weights, matrices...,
          {limit, up_offset});
  });
}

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
  context.Run(stream, [&](sluice::Context& c) { c.Activate(f, MatrixOf(x), MatrixOf(out)); });
}

void Gate(Context& context, Stream stream, sluice_activation f, float limit, float up_offset,
          const Input& gate, const Input& up, const Output& out) {
  context.Run(stream, [&](sluice::Context& c) {
    c.Gate(f, MatrixOf(gate), MatrixOf(up), MatrixOf(out), {limit, up_offset});
  });
}

void Softmax(Context& context, Stream stream, float scale, float softcap, const Columns& begin,
             const Columns& end, const Input& x, const Output& out) {
  const sluice::SoftmaxOptions options{scale, softcap, begin ? begin->data() : nullptr,
                                       end ? end->data() : nullptr};
  context.Run(stream, [&](sluice::Context& c) { c.Softmax(MatrixOf(x), MatrixOf(out), options); });
}

void Convert(Context& context, Stream stream, const Input& x, const Format& from, const Output& out,
             const Format& to) {
  context.Run(stream, [&](sluice::Context& c) { c.Convert(MatrixOf(x, from), MatrixOf(out, to)); });
}

// q, k, v, out, mask, begin, end, keys, slopes and sinks.
using SequenceArrays =
    std::tuple<HeadsInput, HeadsInput, HeadsInput, HeadsOutput, std::optional<Input>, Columns,
               Columns, Columns, std::optional<Bias>, std::optional<Bias>>;

void Attention(Context& context, Stream stream, const std::vector<SequenceArrays>& given,
               const Format& k_format, const Format& v_format, float scale, float softcap,
               bool fast) {
  static constexpr int32_t kNoKeys[1] = {};  // an empty array's null data would mean no list
  std::vector<Sequence> sequences;
  std::deque<sluice_matrix> masks;
  for (const auto& [q, k, v, out, mask, begin, end, keys, slopes, sinks] : given) {
    AttentionOptions options;
    options.scale = scale;
    options.softcap = softcap;
    options.precision = Precision(fast);
    options.begin = DataOf(begin);
    options.end = DataOf(end);
    options.mask = mask ? &masks.emplace_back(MatrixOf(*mask)) : nullptr;
    options.slopes = DataOf(slopes);
    options.sinks = DataOf(sinks);
    options.keys = keys && keys->size() == 0 ? kNoKeys : DataOf(keys);
    options.key_count = keys ? static_cast<int64_t>(keys->size()) : 0;
    sequences.push_back(
        {HeadsOf(q), HeadsOf(k, k_format), HeadsOf(v, v_format), HeadsOf(out), options});
  }
  context.Run(stream, [&](sluice::Context& c) {
    if (sequences.size() != 1) return c.AttentionGroup(sequences);
    const Sequence& only = sequences[0];
    c.Attention(only.q, only.k, only.v, only.out, only.options);
  });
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
  context.Run(stream,
              [&](sluice::Context& c) { c.Linear(weights.weights, MatrixOf(x), MatrixOf(out)); });
}

void Ffn(Context& context, Stream stream, sluice_activation f, float limit, float up_offset,
         const Weights* gate, const Weights& up, const Weights& down, const Input& x,
         const Output& out) {
  context.Run(stream, [&](sluice::Context& c) {
    c.Ffn(f, gate != nullptr ? &gate->weights : nullptr, up.weights, down.weights, MatrixOf(x),
          MatrixOf(out), {limit, up_offset});
  });
}

// An expert's index, gate, up and down.
using NamedExpert =
    std::tuple<size_t, std::optional<const Weights*>, const Weights*, const Weights*>;

// `named` has the experts that `chosen` names. That and `weights` have per_token entries a row.
void Experts(Context& context, Stream stream, sluice_activation f, float limit, float up_offset,
             const std::vector<NamedExpert>& named, int64_t per_token, const Columns& chosen,
             const std::optional<Bias>& weights, const Input& x, const Output& out) {
  std::vector<sluice_expert> table;
  for (const auto& [index, gate, up, down] : named) {
    if (index >= table.size()) table.resize(index + 1);
    table[index] = sluice::Expert(gate ? &(*gate)->weights : nullptr, up->weights, down->weights);
  }
  const sluice_routing routing{per_token, DataOf(chosen), DataOf(weights)};
  context.Run(stream, [&](sluice::Context& c) {
    c.Experts(f, table, routing, MatrixOf(x), MatrixOf(out), {limit, up_offset});
  });
}

void Read(const Weights& weights, const Format& format, const Output& out) {
  const WithoutGil released;
  weights.weights.Read(MatrixOf(out, format));
}

// Each `heads` consecutive rows of x and of out are a token.
void StackLinear(Context& context, const Matrices& matrices, int64_t heads, const Input& x,
                 const Output& out) {
  const auto as_heads = [&](const sluice_matrix& m) {
    return sluice_heads{
        m.data, heads == 0 ? 0 : m.rows / heads, heads, m.cols, 0, m.row_bytes, m.dtype, m.memory};
  };
  context.Run({}, [&](sluice::Context& c) {
    c.Linear(matrices.stack, as_heads(MatrixOf(x)), as_heads(MatrixOf(out)));
  });
}

using StackedExperts = std::tuple<std::optional<const Matrices*>, const Matrices*, const Matrices*>;

void StackExperts(Context& context, Stream stream, sluice_activation f, float limit,
                  float up_offset, const StackedExperts& layers, int64_t per_token,
                  const Columns& chosen, const std::optional<Bias>& weights, const Input& x,
                  const Output& out) {
  const sluice_routing routing{per_token, DataOf(chosen), DataOf(weights)};
  context.Run(stream, [&](sluice::Context& c) {
    const auto& [gate, up, down] = layers;
    c.Experts(f, gate ? &(*gate)->stack : nullptr, up->stack, down->stack, routing, MatrixOf(x),
              MatrixOf(out), {limit, up_offset});
  });
}

void ReadMatrix(const Matrices& matrices, int32_t index, const Format& format, const Output& out) {
  const WithoutGil released;
  matrices.stack.Read(index, MatrixOf(out, format));
}

using FormatFacts = std::tuple<const char*, sluice_dtype, size_t, size_t, size_t>;

std::vector<FormatFacts> Formats() {
  const auto of = [](const char* name, sluice_dtype dtype) {
    const sluice::BlockSize block = sluice::BlockOf(dtype);
    return FormatFacts(name, dtype, block.values, block.bytes, sluice::AlignmentOf(dtype));
  };
#define SLUICE_FORMAT(name, values, bytes) of(#name, SLUICE_##name),
  return {of("F32", SLUICE_F32), of("F16", SLUICE_F16), of("BF16", SLUICE_BF16),
          of("F8_E4M3", SLUICE_F8_E4M3), SLUICE_BLOCK_FORMATS(SLUICE_FORMAT)};
#undef SLUICE_FORMAT
}

void Define(nb::module_& m) {
  nb::set_leak_warnings(false);  // a daemon thread's default context outlives the interpreter
  nb::register_exception_translator(Translate);
  // A converted copy would be wasteful as an input, and lose the result as an output.
  const auto array = [](const char* name) { return nb::arg(name).noconvert(); };
  const auto stream = nb::arg("stream").none();

  m.def("version", sluice_version);
  m.def("note_fork", [] { ++forks; });
  m.def("backends", sluice::Backends);
  m.def("formats", Formats);

  nb::class_<Context> contexts(m, "Context");
  DefineSteps(contexts);
  DefineRecurrences(contexts);
  contexts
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
      .def("attention", Attention, stream, array("sequences"), nb::arg("k_format").none(),
           nb::arg("v_format").none(), nb::arg("scale"), nb::arg("softcap"), nb::arg("fast"))
      .def("linear", Linear, stream, nb::arg("weights"), array("x"), array("out"))
      .def("ffn", Ffn, stream, nb::arg("f"), nb::arg("limit"), nb::arg("up_offset"),
           nb::arg("gate").none(), nb::arg("up"), nb::arg("down"), array("x"), array("out"))
      .def("experts", Experts, stream, nb::arg("f"), nb::arg("limit"), nb::arg("up_offset"),
           nb::arg("named"), nb::arg("per_token"), array("chosen"), array("weights").none(),
           array("x"), array("out"))
      .def("stack_linear", StackLinear, nb::arg("stack"), nb::arg("heads"), array("x"),
           array("out"))
      .def("stack_experts", StackExperts, stream, nb::arg("f"), nb::arg("limit"),
           nb::arg("up_offset"), nb::arg("layers"), nb::arg("per_token"), array("chosen"),
           array("weights").none(), array("x"), array("out"))
      .def("linear_to_tensor", LinearToTensor)
      .def("ffn_to_tensor", FfnToTensor, nb::arg("f"), nb::arg("limit"), nb::arg("up_offset"),
           nb::arg("gate").none(), nb::arg("up"), nb::arg("down"), nb::arg("x"), nb::arg("outputs"))
      .def("tensor_linear", OrNone<TensorLinear>)
      .def("tensor_linear_group", OrNone<TensorLinearGroup>)
      .def("tensor_ffn", OrNone<TensorFfn>)
      .def("tensor_experts", OrNone<TensorExperts>)
      .def("tensor_attention", OrNone<TensorAttention>);

  nb::class_<Weights>(m, "Weights")
      .def(nb::init<Context&, Stream, const Input&, const Format&, const std::optional<Bias>&, bool,
                    bool, bool, bool>(),
           nb::arg("context"), stream, array("matrix"), nb::arg("format").none(),
           nb::arg("bias").none(), nb::arg("borrow"), nb::arg("fast"),
           nb::arg("transposed") = false, nb::arg("interleaved") = false)
      .def_prop_ro("backend", [](const Weights& weights) { return weights.weights.backend(); })
      .def("read", Read, nb::arg("format").none(), array("out"));

  nb::class_<Matrices>(m, "Matrices")
      .def(nb::init<Context&, const HeadsInput&, const Format&, const std::optional<Input>&, bool,
                    bool, bool, bool>(),
           nb::arg("context"), array("matrices"), nb::arg("format").none(), array("biases").none(),
           nb::arg("borrow"), nb::arg("fast"), nb::arg("transposed"), nb::arg("interleaved"))
      .def("read", ReadMatrix, nb::arg("index"), nb::arg("format").none(), array("out"));
}

}  // namespace
}  // namespace sluice::python

NB_MODULE(_native, m) { sluice::python::Define(m); }
