// Runs each layer where its weights are, and carries its inputs there.
#ifndef SLUICE_DISPATCH_SPLIT_H_
#define SLUICE_DISPATCH_SPLIT_H_

#include "backend/backend.h"
#include "backend/buffer.h"
#include "cuda/gpu.h"

namespace sluice {

class Split {
 public:
  // `gpu` is null only if neither the weights nor the matrices are on one.
  void Run(Backend& cpu, cuda::Gpu* gpu, const Ffn& ffn, const Matrix& x, const Matrix& out);

 private:
  void RunApart(Backend& cpu, cuda::Gpu& gpu, const Ffn& ffn, const Matrix& x, const Matrix& out);

  Buffer x_;
  Buffer out_;
  Buffer up_;
  Buffer gate_;
};

}  // namespace sluice

#endif  // SLUICE_DISPATCH_SPLIT_H_
