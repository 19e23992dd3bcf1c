// oneDNN's eltwise primitive, held to the instruction set under test.

#include "bench/bench.h"
#include "bench/peers.h"

#ifndef SLUICE_HAVE_ONEDNN
void sluice::bench::AddOneDnn(std::vector<Contender>& /*contenders*/) {}
#else

#include <omp.h>

#include <oneapi/dnnl/dnnl.hpp>
#include <utility>

namespace sluice::bench {
namespace {

// oneDNN takes its thread count from OpenMP, when a primitive is made and when it runs.
class OneThreadScope {
 public:
  OneThreadScope() { omp_set_num_threads(1); }
  ~OneThreadScope() { omp_set_num_threads(before_); }

 private:
  int before_ = omp_get_max_threads();
};

}  // namespace

void AddOneDnn(std::vector<Contender>& contenders) {
  if (IsUnderTest("avx2")) dnnl::set_max_cpu_isa(dnnl::cpu_isa::avx2);
  if (IsUnderTest("sse4") || IsUnderTest("sse2")) dnnl::set_max_cpu_isa(dnnl::cpu_isa::sse41);

  const OneThreadScope one_thread;
  const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  const dnnl::stream stream(engine);
  for (const auto& [f, algorithm] : {std::pair{SLUICE_TANH, dnnl::algorithm::eltwise_tanh},
                                     {SLUICE_GELU, dnnl::algorithm::eltwise_gelu_tanh},
                                     {SLUICE_GELU_ERF, dnnl::algorithm::eltwise_gelu_erf},
                                     {SLUICE_SIGMOID, dnnl::algorithm::eltwise_logistic},
                                     {SLUICE_SILU, dnnl::algorithm::eltwise_swish}}) {
    const dnnl::memory::desc shape({kElements}, dnnl::memory::data_type::f32,
                                   dnnl::memory::format_tag::a);
    const dnnl::eltwise_forward primitive(
        dnnl::eltwise_forward::primitive_desc(engine, dnnl::prop_kind::forward_inference, algorithm,
                                              shape, shape, /*alpha=*/1.0f, /*beta=*/0.0f));
    const dnnl::memory from(shape, engine, nullptr);
    const dnnl::memory to(shape, engine, nullptr);
    const auto run = [=](const float* x, float* out) {
      const OneThreadScope scope;
      from.set_data_handle(const_cast<float*>(x));
      to.set_data_handle(out);
      const dnnl_exec_arg_t arguments[] = {{DNNL_ARG_SRC, from.get()}, {DNNL_ARG_DST, to.get()}};
      dnnl::error::wrap_c_api(dnnl_primitive_execute(primitive.get(), stream.get(), 2, arguments),
                              "oneDNN failed");
    };
    contenders.push_back({"oneDNN", f, run});
  }
}

}  // namespace sluice::bench

#endif
