// Your own fused CUDA kernel, from Sluice's header. It links nothing of Sluice's, and compiles
// under NVRTC as it does under nvcc:
//
//   nvcc -O3 -I$PREFIX/include -c fused_kernel.cu

#include <sluice/activations.cuh>

// residual += up * GeluCdf(gate), where columns from `live` on are masked out of the gate.
extern "C" __global__ void AddGated(const float* gate, const float* up, float* residual,
                                    unsigned live, unsigned count) {
  constexpr float kMasked = sluice::device::kNegativeInfinity;
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) residual[i] += up[i] * sluice::device::GeluCdf(i < live ? gate[i] : kMasked);
}
