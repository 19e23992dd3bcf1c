// A gated FFN through the C++ header: pack the weights once, then run tokens through them.

#include <cstdio>
#include <sluice/sluice.hpp>

int main() {
  // [outputs, inputs], as PyTorch and GGUF store them.
  const float gate_matrix[3][2] = {{1, 0}, {0, 1}, {1, 1}};
  const float up_matrix[3][2] = {{2, 0}, {0, 2}, {1, -1}};
  const float down_matrix[2][3] = {{1, 0, 0}, {0, 1, 1}};
  const float x[2] = {1, 2};
  float y[2];

  try {
    sluice::Context context;
    const sluice::Weights gate(context, sluice::View(gate_matrix[0], 3, 2));
    const sluice::Weights up(context, sluice::View(up_matrix[0], 3, 2));
    const sluice::Weights down(context, sluice::View(down_matrix[0], 2, 3));
    context.Ffn(SLUICE_SILU, &gate, up, down, sluice::View(x, 1, 2), sluice::View(y, 1, 2));
    std::printf("%s: %.4f %.4f\n", context.backend(), y[0], y[1]);
  } catch (const sluice::Error& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
