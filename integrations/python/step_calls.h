// The native side of sluice/_steps.py: norms, sums, scales, RoPE and routers.
#ifndef SLUICE_INTEGRATIONS_PYTHON_STEP_CALLS_H_
#define SLUICE_INTEGRATIONS_PYTHON_STEP_CALLS_H_

#include <nanobind/nanobind.h>
#include <nanobind/stl/array.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>

#include "integrations/python/shared_context.h"
#include "integrations/python/tensor_calls.h"
#include "integrations/python/views.h"

namespace sluice::python {

inline void Norm(Context& context, bool centred, double epsilon, const std::optional<Bias>& weight,
                 const std::optional<Bias>& bias, const std::optional<Input>& residual,
                 const std::optional<Output>& sum, const Input& x, const Output& out) {
  const sluice_matrix added = residual ? MatrixOf(*residual) : sluice_matrix{};
  const sluice_matrix total = sum ? MatrixOf(*sum) : sluice_matrix{};
  const NormOptions options{epsilon, DataOf(weight), DataOf(bias), residual ? &added : nullptr,
                            sum ? &total : nullptr};
  context.Run({}, [&](sluice::Context& c) {
    centred ? c.LayerNorm(MatrixOf(x), MatrixOf(out), options)
            : c.RmsNorm(MatrixOf(x), MatrixOf(out), options);
  });
}

inline void Add(Context& context, const Input& x, const Input& y, const Output& out) {
  context.Run({}, [&](sluice::Context& c) { c.Add(MatrixOf(x), MatrixOf(y), MatrixOf(out)); });
}

inline void Scale(Context& context, float factor, float softcap, const Input& x,
                  const Output& out) {
  context.Run({},
              [&](sluice::Context& c) { c.Scale(MatrixOf(x), MatrixOf(out), factor, softcap); });
}

// `numbers` and `integers` are the options' fields of those types, in their order.
inline void RopeAngles(Context& context, const std::optional<Bias>& frequency_factors,
                       const std::array<float, 6>& numbers, const std::array<int32_t, 8>& integers,
                       const Columns& positions, const Output& out) {
  const auto& [base, position_scale, magnitude, yarn, beta_fast, beta_slow] = numbers;
  const auto& [yarn_context, unrounded, s0, s1, s2, s3, order, chained] = integers;
  const sluice_angle_options options{sizeof(options),
                                     DataOf(frequency_factors),
                                     base,
                                     position_scale,
                                     magnitude,
                                     yarn,
                                     beta_fast,
                                     beta_slow,
                                     yarn_context,
                                     unrounded,
                                     {s0, s1, s2, s3},
                                     order,
                                     chained};
  context.Run({},
              [&](sluice::Context& c) { c.RopeAngles(DataOf(positions), MatrixOf(out), options); });
}

inline void Rope(Context& context, bool neox, int32_t first, const Columns& slots,
                 const Input& angles, const HeadsInput& x, const HeadsOutput& out,
                 const Format& format) {
  const sluice_rope_options options{sizeof(options), DataOf(slots), neox ? 1 : 0, first};
  context.Run({}, [&](sluice::Context& c) {
    c.Rope(MatrixOf(angles), HeadsOf(x), HeadsOf(out, format), options);
  });
}

// `integers` are the options' fields of that type, in their order.
inline void Route(Context& context, const std::optional<Bias>& bias,
                  const std::array<int32_t, 5>& integers, float scale, const Input& logits,
                  const nanobind::ndarray<int32_t, nanobind::ndim<2>, nanobind::c_contig>& experts,
                  const nanobind::ndarray<float, nanobind::ndim<2>, nanobind::c_contig>& weights) {
  const auto& [scoring, groups, kept_groups, group_terms, renormalise] = integers;
  const sluice_route_options options{sizeof(options), DataOf(bias), scoring,     groups,
                                     kept_groups,     group_terms,  renormalise, scale};
  context.Run({}, [&](sluice::Context& c) {
    c.Route(MatrixOf(logits), static_cast<int64_t>(experts.shape(1)), experts.data(),
            weights.data(), options);
  });
}

// The next three are the shorter way in, for PyTorch's tensors, as in tensor_calls.h.

inline Tensor EmptyLike(const Tensor& x) {
  return x.Empty(x.Matrix().cols, nb::getattr(x.object(), Torch::Get().dtype));
}

// With a residual, it returns the result and the sum.
inline nb::object TensorNorm(Context& context, Arguments& arguments) {
  const auto centred = arguments.As<bool>();
  NormOptions options{arguments.As<double>()};
  const Tensor x = Tensor::Dense(arguments.Next()), out = EmptyLike(x);
  const sluice_matrix source = x.Matrix(), target = out.Matrix();
  std::optional<Tensor> weight, bias, residual, sum;
  const auto take_vector = [&](std::optional<Tensor>& kept) -> const float* {
    const nb::handle given = arguments.Next();
    if (given.is_none()) return nullptr;
    if (kept.emplace(Tensor::Floats(given, 1, source.cols)).rank() != 1) throw Unfit();
    return reinterpret_cast<const float*>(kept->data());
  };
  options.weight = take_vector(weight);
  options.bias = take_vector(bias);
  sluice_matrix added{}, total{};
  if (const nb::handle given = arguments.Next(); !given.is_none()) {
    if (!residual.emplace(Tensor::Dense(given)).HasShapeOf(x)) throw Unfit();
    options.residual = &(added = residual->Matrix());
    options.sum = &(total = sum.emplace(EmptyLike(*residual)).Matrix());
  }
  context.Run({}, [&](sluice::Context& c) {
    centred ? c.LayerNorm(source, target, options) : c.RmsNorm(source, target, options);
  });
  return sum ? nb::make_tuple(out.object(), sum->object()) : out.object();
}

inline nb::object TensorAdd(Context& context, Arguments& arguments) {
  const Tensor x = Tensor::Dense(arguments.Next()), y = Tensor::Dense(arguments.Next());
  if (!y.HasShapeOf(x)) throw Unfit();
  const Tensor out = EmptyLike(x);
  const sluice_matrix a = x.Matrix(), b = y.Matrix(), target = out.Matrix();
  context.Run({}, [&](sluice::Context& c) { c.Add(a, b, target); });
  return out.object();
}

inline nb::object TensorScale(Context& context, Arguments& arguments) {
  const auto factor = arguments.As<float>(), softcap = arguments.As<float>();
  const Tensor x = Tensor::Dense(arguments.Next()), out = EmptyLike(x);
  const sluice_matrix source = x.Matrix(), target = out.Matrix();
  context.Run({}, [&](sluice::Context& c) { c.Scale(source, target, factor, softcap); });
  return out.object();
}

inline void DefineSteps(nanobind::class_<Context>& context) {
  // A converted copy would be wasteful as an input, and lose the result as an output.
  const auto array = [](const char* name) { return nanobind::arg(name).noconvert(); };
  using nanobind::arg;
  context.def("tensor_norm", OrNone<TensorNorm>)
      .def("tensor_add", OrNone<TensorAdd>)
      .def("tensor_scale", OrNone<TensorScale>)
      .def("norm", Norm, arg("centred"), arg("epsilon"), array("weight").none(),
           array("bias").none(), array("residual").none(), array("sum").none(), array("x"),
           array("out"))
      .def("add", Add, array("x"), array("y"), array("out"))
      .def("scale", Scale, arg("factor"), arg("softcap"), array("x"), array("out"))
      .def("rope_angles", RopeAngles, array("frequency_factors").none(), arg("numbers"),
           arg("integers"), array("positions"), array("out"))
      .def("rope", Rope, arg("neox"), arg("first"), array("slots").none(), array("angles"),
           array("x"), array("out"), arg("format").none())
      .def("route", Route, array("bias").none(), arg("integers"), arg("scale"), array("logits"),
           array("experts"), array("weights"));
}

}  // namespace sluice::python

#endif  // SLUICE_INTEGRATIONS_PYTHON_STEP_CALLS_H_
