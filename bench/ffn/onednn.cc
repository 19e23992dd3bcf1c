// oneDNN's f32 matmul on prepacked weights, with the activation and the gate as post-ops.

#include "bench/ffn/model.h"

#ifndef SLUICE_HAVE_ONEDNN
std::unique_ptr<sluice::bench::Model> sluice::bench::OneDnnModel(const Source& /*source*/) {
  return nullptr;
}
#else

#include <oneapi/dnnl/dnnl.hpp>
#include <vector>

namespace sluice::bench {
namespace {

using Memory = dnnl::memory;
using Tag = Memory::format_tag;
using test::Values;

Memory::desc Floats(int64_t rows, int64_t cols, Tag tag = Tag::ab) {
  return {{rows, cols}, Memory::data_type::f32, tag};
}

class OnOneDnn final : public Model {
 public:
  explicit OnOneDnn(const Source& source) : source_(source) {}

  // oneDNN chooses the weights' layout for each batch size, so they are packed here.
  std::function<void()> Prepare(const Values& x, const Values& out) override {
    const Memory in(Floats(x.rows(), x.cols()), engine_, x.Row(0));
    const Memory result(Floats(x.rows(), out.cols()), engine_, out.Row(0));
    const Memory up(Floats(x.rows(), source_.up.rows()), engine_);
    const Memory hidden(up.get_desc(), engine_);
    dnnl::post_ops gating;
    gating.append_eltwise(dnnl::algorithm::eltwise_swish, 1, 0);
    gating.append_binary(dnnl::algorithm::binary_mul, up.get_desc());
    steps_ = {MakeStep(source_.up, in, up, {}), MakeStep(source_.gate, in, hidden, gating),
              MakeStep(source_.down, hidden, result, {})};
    steps_[1].arguments[DNNL_ARG_ATTR_MULTIPLE_POST_OP(1) | DNNL_ARG_SRC_1] = up;
    return [this] {
      for (Step& step : steps_) {
        step.arguments[DNNL_ARG_WEIGHTS] = step.layers[next_];
        step.matmul.execute(stream_, step.arguments);
      }
      stream_.wait();
      next_ = (next_ + 1) % source_.layers;
    };
  }

 private:
  struct Step {
    dnnl::matmul matmul;
    std::unordered_map<int, Memory> arguments;
    std::vector<Memory> layers;
  };

  Step MakeStep(const Values& matrix, const Memory& from, const Memory& to,
                const dnnl::post_ops& after) {
    dnnl::primitive_attr attributes;
    attributes.set_post_ops(after);
    const dnnl::matmul::primitive_desc plan(engine_, from.get_desc(),
                                            Floats(matrix.cols(), matrix.rows(), Tag::any),
                                            to.get_desc(), attributes);
    Step step{dnnl::matmul(plan), {{DNNL_ARG_SRC, from}, {DNNL_ARG_DST, to}}, {}};
    Memory plain(Floats(matrix.cols(), matrix.rows(), Tag::ba), engine_, matrix.Row(0));
    for (size_t layer = 0; layer < source_.layers; ++layer) {
      Memory& packed = step.layers.emplace_back(plan.weights_desc(), engine_);
      dnnl::reorder(plain, packed).execute(stream_, plain, packed);
    }
    return step;
  }

  const Source& source_;
  dnnl::engine engine_{dnnl::engine::kind::cpu, 0};
  dnnl::stream stream_{engine_};
  std::vector<Step> steps_;
  size_t next_ = 0;
};

}  // namespace

std::unique_ptr<Model> OneDnnModel(const Source& source) {
  return source.up.dtype() == SLUICE_F32 ? std::make_unique<OnOneDnn>(source) : nullptr;
}

}  // namespace sluice::bench

#endif
