#include "dispatch/split.h"

#include <algorithm>

namespace sluice {
namespace {

constexpr size_t kBlockRows = 256;

bool OnGpu(const Weights* weights) { return weights != nullptr && weights->device != kOnCpu; }
bool OnCpu(const Weights* weights) { return weights != nullptr && weights->device == kOnCpu; }

}  // namespace

void Split::Run(Backend& cpu, cuda::Gpu* gpu, const Ffn& ffn, const Matrix& x, const Matrix& out) {
  if (!OnCpu(ffn.gate) && !OnCpu(ffn.up) && !OnCpu(ffn.down)) return gpu->RunLayers(ffn, x, out);
  const bool all_on_cpu = !OnGpu(ffn.gate) && !OnGpu(ffn.up) && !OnGpu(ffn.down);
  if (x.memory == SLUICE_HOST) {
    if (all_on_cpu) return cpu.RunLayers(ffn, x, out);
    return RunApart(cpu, *gpu, ffn, ApartFrom(out, x, x_), out);
  }

  // The CPU needs the tokens in host memory, so this call has to wait for the caller's stream.
  const Matrix host_x = x_.Hold(x.rows, x.cols, x.dtype);
  const Matrix host_out = out_.Hold(out.rows, out.cols, out.dtype);
  gpu->Copy(x, host_x);
  all_on_cpu ? cpu.RunLayers(ffn, host_x, host_out) : RunApart(cpu, *gpu, ffn, host_x, host_out);
  gpu->Copy(host_out, out);
}

// Three linear layers and a gate, with f32 in host memory between them.
void Split::RunApart(Backend& cpu, cuda::Gpu& gpu, const Ffn& ffn, const Matrix& x,
                     const Matrix& out) {
  const auto linear = [&](const Weights* weights, const Matrix& from, const Matrix& to) {
    if (!to.Empty()) (OnGpu(weights) ? gpu : cpu).RunLayers(Ffn::Linear(*weights), from, to);
  };
  for (size_t row = 0; row < x.rows; row += kBlockRows) {
    const size_t rows = std::min(kBlockRows, x.rows - row);
    const Matrix up = up_.Hold(rows, ffn.up->outputs, SLUICE_F32);
    linear(ffn.up, x.Rows(row, rows), up);
    const Matrix hidden = up.Cols(0, ffn.up->hidden());
    if (ffn.up->interleaved && !up.Empty()) {
      const Matrix gate = gate_.Hold(rows, hidden.cols, SLUICE_F32);
      Deinterleave(up, gate);
      cpu.Gate(ffn.f, ffn.gating, gate, hidden, hidden);
    } else if (ffn.gate != nullptr && !up.Empty()) {
      const Matrix gate = gate_.Hold(rows, up.cols, SLUICE_F32);
      linear(ffn.gate, x.Rows(row, rows), gate);
      cpu.Gate(ffn.f, ffn.gating, gate, up, up);
    } else if (!up.Empty()) {
      cpu.Activate(ffn.f, up, up);
    }
    linear(ffn.down, hidden, out.Rows(row, rows));
  }
}

}  // namespace sluice
