// Streams, graphs, and how long memory lives.

#include <functional>
#include <memory>
#include <optional>

#include "tests/cuda/fixture.h"

namespace sluice::test {
namespace {

using GpuStreams = OnGpu;

class Stream {
 public:
  Stream() { Cuda(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking)); }
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  ~Stream() { cudaStreamDestroy(stream_); }

  cudaStream_t get() const { return stream_; }

 private:
  cudaStream_t stream_ = nullptr;
};

TEST_F(GpuStreams, OrderANewStreamAfterTheOld) {
  const OnDevice x(OneRow({3, -1}));
  const Stream first, second;
  context.SetStream(first.get());
  context.Activate(SLUICE_RELU2, x, x);
  context.SetStream(second.get());
  context.Gate(SLUICE_RELU, x, x, x, {0, 1});
  float result[2] = {};
  Cuda(cudaMemcpyAsync(result, x.Slice(0, 1, 0, 2).data, sizeof(result), cudaMemcpyDefault,
                       second.get()));
  Cuda(cudaStreamSynchronize(second.get()));
  EXPECT_EQ(result[0], 90);
}

TEST_F(GpuStreams, MayBeDestroyedOnceReleasedAndStillComeFirst) {
  for (const bool sets_another : {false, true}) {
    const OnDevice x(OneRow({3}));
    {
      const Stream first;
      context.SetStream(first.get());
      context.Activate(SLUICE_RELU2, x, x);
      context.ReleaseStream();
    }
    const Stream second;
    const cudaStream_t next = sets_another ? second.get() : nullptr;
    if (sets_another) context.SetStream(next);
    context.Gate(SLUICE_RELU, x, x, x, {0, 1});
    context.ReleaseStream();
    float result = 0;
    Cuda(cudaMemcpyAsync(&result, x.Slice(0, 1, 0, 1).data, 4, cudaMemcpyDefault, next));
    Cuda(cudaStreamSynchronize(next));
    EXPECT_EQ(result, 90);
  }
}

TEST_F(GpuStreams, KeepWeightsAndScratchUntilTheirCallsHaveFinished) {
  const Layer layer(random, SLUICE_BF16, 48, 48, true);
  const Values x = Values::Gaussian(random, SLUICE_F32, 33, 48);
  const OnDevice in(x), out(SLUICE_F32, 33, 48);
  for (const bool weights_first : {false, true}) {
    auto weights = std::make_unique<Weights>(layer.Load(context));
    auto other = std::make_unique<Context>("cuda");
    {
      const Stream stream;
      other->SetStream(stream.get());
      other->Linear(*weights, in, out);
    }
    weights_first ? weights.reset() : other.reset();
    EXPECT_TRUE(Accurate(Download(out), x, std::cref(layer)));
  }
}

// Python's garbage collector may do this at any moment. Many rows make the context load cuBLASLt.
TEST_F(GpuStreams, LetWeightsAndContextsBeDestroyedDuringACapture) {
  const Values host = Values::Gaussian(random, SLUICE_F32, 33, 33);
  const OnDevice matrix(host), x(host);
  const Stream stream;
  std::optional<Context> other(std::in_place, "cuda");
  std::optional<Weights> weights(std::in_place, *other, matrix, nullptr, SLUICE_BORROW);
  other->Linear(*weights, host, host);
  other->SetStream(stream.get());
  other->Linear(*weights, x, x);
  cudaGraph_t graph = nullptr;
  Cuda(cudaStreamBeginCapture(stream.get(), cudaStreamCaptureModeGlobal));
  weights.reset();
  other.reset();
  ASSERT_EQ(cudaStreamEndCapture(stream.get(), &graph), cudaSuccess);
  cudaGraphDestroy(graph);
}

TEST_F(GpuStreams, ReplayACapturedGraphAfterScratchHasGrown) {
  const Weights weights =
      Layer(random, SLUICE_BF16, 64, 64, true).Load(context, SLUICE_PACK, SLUICE_PRECISION_FAST);
  const Weights blocks =
      Layer(random, SLUICE_Q4_0, 64, 64).Load(context, SLUICE_PACK, SLUICE_PRECISION_FAST);
  const auto calls = [&](const sluice_matrix& x, const sluice_matrix& out) {
    context.Ffn(SLUICE_SILU, &weights, weights, blocks, x, out);
    context.Activate(SLUICE_TANH, out, out);
    context.Softmax(out, out);
  };
  const Stream stream;
  for (const int64_t rows : {1, 40}) {
    const OnDevice x(Values::Gaussian(random, SLUICE_F32, rows, 64));
    const OnDevice out(SLUICE_F32, rows, 64), expected(SLUICE_F32, rows, 64);
    calls(x, out);

    cudaGraph_t graph = nullptr;
    cudaGraphExec_t runnable = nullptr;
    Cuda(cudaStreamBeginCapture(stream.get(), cudaStreamCaptureModeGlobal));
    context.SetStream(stream.get());
    calls(x, out);
    context.SetStream(nullptr);
    Cuda(cudaStreamEndCapture(stream.get(), &graph));
    Cuda(cudaGraphInstantiate(&runnable, graph, 0));

    const OnDevice larger(Values::Gaussian(random, SLUICE_F32, 3 * rows, 64));
    calls(larger, larger);
    CopyMatrix(Values::Gaussian(random, SLUICE_F32, rows, 64), x);
    Cuda(cudaGraphLaunch(runnable, stream.get()));
    const Values replayed = Download(out);
    calls(x, expected);
    EXPECT_TRUE(SameBits(replayed, Download(expected)));
    cudaGraphExecDestroy(runnable);
    cudaGraphDestroy(graph);
  }
}

}  // namespace
}  // namespace sluice::test
