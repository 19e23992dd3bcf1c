#include <cstring>
#include <vector>

#include "bench/ffn/model.h"

namespace sluice::bench {
namespace {

using test::Values;

class OnSluice final : public Model {
 public:
  OnSluice(const Source& source, Context& context, sluice_storage storage,
           sluice_precision precision)
      : context_(context) {
    for (size_t layer = 0; layer < source.layers; ++layer) {
      for (const Values* matrix : {&source.gate, &source.up, &source.down}) {
        if (storage == SLUICE_BORROW) matrix = &Copy(*matrix);
        weights_.emplace_back(context, *matrix, nullptr, storage, precision);
      }
    }
  }

  std::function<void()> Prepare(const Values& x, const Values& out) override {
    return [this, &x, &out] {
      context_.Ffn(SLUICE_SILU, &weights_[next_], weights_[next_ + 1], weights_[next_ + 2], x, out);
      next_ = (next_ + 3) % weights_.size();
    };
  }

 private:
  const Values& Copy(const Values& matrix) {
    const Values& copy = borrowed_.emplace_back(matrix.dtype(), matrix.rows(), matrix.cols());
    std::memcpy(copy.Row(0), matrix.Row(0), matrix.rows() * matrix.RowBytes());
    return copy;
  }

  Context& context_;
  std::vector<Values> borrowed_;
  std::vector<Weights> weights_;
  size_t next_ = 0;
};

}  // namespace

std::unique_ptr<Model> SluiceModel(const Source& source, Context& context, sluice_storage storage,
                                   sluice_precision precision) {
  return std::make_unique<OnSluice>(source, context, storage, precision);
}

}  // namespace sluice::bench
