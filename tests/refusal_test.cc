// Bad input gets a status and a message that names it, and nothing is written.

#include <cmath>
#include <functional>
#include <string>
#include <thread>
#include <vector>

#include "tests/fixture.h"

namespace sluice::test {
namespace {

struct Fault {
  std::function<void(sluice_matrix&)> plant;
  std::string words;
  sluice_status status = SLUICE_INVALID_ARGUMENT;
};

std::vector<Fault> MatrixFaults() {
  using M = sluice_matrix;
  return {
      {[](M& m) { m.data = nullptr; }, "has NULL data"},
      {[](M& m) { m.rows = -1; }, "has -1 rows"},
      {[](M& m) { m.cols = -8; }, "has 8 rows and -8 columns; neither may be negative"},
      {[](M& m) { m.row_bytes = 28; }, "has row_bytes 28, but a row of 8 f32 columns takes 32"},
      {[](M& m) { m.row_bytes = -32; }, "has row_bytes -32"},
      {[](M& m) { m.row_bytes = 34; }, "has row_bytes 34, which is misaligned"},
      {[](M& m) { m.data = static_cast<char*>(m.data) + 2; }, "has data at"},
      {[](M& m) { m.cols = INT64_MAX / 2; }, "has 4611686018427387903 columns, whose size"},
      {[](M& m) { m.rows = INT64_MAX / 8; },
       "has 1152921504606846975 rows of 32 bytes, whose total"},
      {[](M& m) { m.row_bytes = INT64_MAX - 3; }, "has 8 rows of 9223372036854775804 bytes"},
      {[](M& m) { m.dtype = 999; }, "has dtype 999"},
      {[](M& m) { m.dtype = -1; }, "has dtype -1"},
      {[](M& m) { m.dtype = 15; }, "has dtype Q8_K", SLUICE_UNSUPPORTED},
      {[](M& m) { m.memory = 2; }, "has memory 2"},
  };
}

class RefusalFixture : public OnEveryBackend {
 protected:
  void TearDown() override { EXPECT_TRUE(output.Untouched()); }

  sluice_status Create(const sluice_matrix* matrix, const sluice_weights_options* options) {
    auto* created = reinterpret_cast<sluice_weights*>(this);
    const sluice_status status = sluice_weights_create(c, matrix, options, &created);
    EXPECT_EQ(created == nullptr, status != SLUICE_OK);
    if (status == SLUICE_OK) sluice_weights_destroy(created);
    return status;
  }

  const Values input = Values::Gaussian(random, SLUICE_F32, 8, 8);
  const Values output{SLUICE_F32, 8, 8};
  const Weights square{context, input};
  const Weights wide{context, input.Slice(0, 4, 0, 8)};

  sluice_context* const c = context.get();
  const sluice_weights* const w = square.get();
  sluice_matrix x = input;
  sluice_matrix out = output;
};

SLUICE_SUITE_OF(Refusal, RefusalFixture);

TEST_P(Refusal, NamesTheFaultAndTheMatrixThatHasIt) {
  for (const auto& [plant, words, status] : MatrixFaults()) {
    sluice_matrix bad = out;
    plant(bad);
    const auto expect = [&, &words = words, status = status](sluice_status got, const char* start) {
      EXPECT_TRUE(Refused(got, start + (" " + words), status));
    };
    expect(sluice_activate(c, SLUICE_GELU, &bad, &out), "sluice_activate: x");
    expect(sluice_activate(c, SLUICE_GELU, &x, &bad), "sluice_activate: out");
    expect(sluice_gate(c, SLUICE_GELU, nullptr, &bad, &x, &out), "sluice_gate: gate");
    expect(sluice_gate(c, SLUICE_GELU, nullptr, &x, &bad, &out), "sluice_gate: up");
    expect(sluice_gate(c, SLUICE_GELU, nullptr, &x, &x, &bad), "sluice_gate: out");
    expect(sluice_softmax(c, nullptr, &bad, &out), "sluice_softmax: x");
    expect(sluice_softmax(c, nullptr, &x, &bad), "sluice_softmax: out");
    expect(Create(&bad, nullptr), "sluice_weights_create: matrix");
    expect(sluice_weights_read(w, &bad), "sluice_weights_read: out");
    expect(sluice_linear(c, w, &bad, &out), "sluice_linear: x");
    expect(sluice_linear(c, w, &x, &bad), "sluice_linear: out");
    expect(sluice_ffn(c, SLUICE_GELU, nullptr, w, w, w, &bad, &out), "sluice_ffn: x");
    expect(sluice_ffn(c, SLUICE_GELU, nullptr, w, w, w, &x, &bad), "sluice_ffn: out");
  }
}

TEST_P(Refusal, NamesANullArgument) {
  sluice_weights* created = nullptr;
  EXPECT_TRUE(Refused(sluice_context_create(nullptr, nullptr), "out is NULL"));
  EXPECT_TRUE(Refused(sluice_context_set_stream(nullptr, nullptr), "context is NULL"));
  EXPECT_TRUE(Refused(sluice_activate(nullptr, 0, &x, &out), "context is NULL"));
  EXPECT_TRUE(Refused(sluice_activate(c, 0, nullptr, &out), "x is NULL"));
  EXPECT_TRUE(Refused(sluice_gate(nullptr, 0, nullptr, &x, &x, &out), "context is NULL"));
  EXPECT_TRUE(Refused(sluice_gate(c, 0, nullptr, &x, nullptr, &out), "up is NULL"));
  EXPECT_TRUE(Refused(sluice_softmax(nullptr, nullptr, &x, &out), "context is NULL"));
  EXPECT_TRUE(Refused(sluice_weights_create(nullptr, &x, nullptr, &created), "context is NULL"));
  EXPECT_TRUE(Refused(sluice_weights_create(c, &x, nullptr, nullptr), "out is NULL"));
  EXPECT_TRUE(Refused(Create(nullptr, nullptr), "matrix is NULL"));
  EXPECT_TRUE(Refused(sluice_weights_read(nullptr, &out), "weights is NULL"));
  EXPECT_TRUE(Refused(sluice_linear(nullptr, w, &x, &out), "context is NULL"));
  EXPECT_TRUE(Refused(sluice_linear(c, nullptr, &x, &out), "weights is NULL"));
  EXPECT_TRUE(Refused(sluice_ffn(nullptr, 0, nullptr, w, w, w, &x, &out), "context is NULL"));
  EXPECT_TRUE(Refused(sluice_ffn(c, 0, nullptr, w, nullptr, w, &x, &out), "up is NULL"));
  EXPECT_TRUE(Refused(sluice_ffn(c, 0, nullptr, w, w, nullptr, &x, &out), "down is NULL"));
  EXPECT_EQ(sluice_context_backend(nullptr), nullptr);
  EXPECT_EQ(sluice_context_threads(nullptr), 0);
  EXPECT_EQ(sluice_weights_backend(nullptr), nullptr);
  sluice_context_destroy(nullptr);
  sluice_weights_destroy(nullptr);
}

TEST_P(Refusal, NamesAnUnknownEnumerator) {
  EXPECT_TRUE(Refused(sluice_activate(c, kActivationCount, &x, &out), "f is 12"));
  EXPECT_TRUE(Refused(sluice_gate(c, -1, nullptr, &x, &x, &out), "f is -1"));
  EXPECT_TRUE(Refused(sluice_ffn(c, 99, nullptr, w, w, w, &x, &out), "f is 99"));
  sluice_weights_options options{sizeof(options), nullptr, 2, 0, 0, 0, nullptr};
  EXPECT_TRUE(Refused(Create(&x, &options), "storage is 2"));
  options = {sizeof(options), nullptr, 0, -1, 0, 0, nullptr};
  EXPECT_TRUE(Refused(Create(&x, &options), "precision is -1"));
}

TEST_P(Refusal, NamesMatricesThatDoNotMatch) {
  const sluice_matrix low = input.Slice(0, 4, 0, 8);
  const sluice_matrix thin = input.Slice(0, 8, 0, 4);
  EXPECT_TRUE(
      Refused(sluice_activate(c, 0, &low, &out), "x has shape 4 x 8, but out has shape 8 x 8"));
  EXPECT_TRUE(Refused(sluice_gate(c, 0, nullptr, &x, &thin, &out), "up has shape 8 x 4"));
  EXPECT_TRUE(Refused(sluice_linear(c, w, &low, &out), "x has 4 rows, but out has 8"));
  EXPECT_TRUE(
      Refused(sluice_linear(c, wide.get(), &x, &out), "out has 8 columns, but weights gives 4"));
  EXPECT_TRUE(Refused(sluice_ffn(c, 0, nullptr, w, w, w, &thin, &out),
                      "sluice_ffn: x has 4 columns, but up expects 8 inputs"));
  EXPECT_TRUE(
      Refused(sluice_ffn(c, 0, nullptr, wide.get(), w, w, &x, &out), "gate has shape 4 x 8"));
  EXPECT_TRUE(Refused(sluice_ffn(c, 0, nullptr, nullptr, wide.get(), w, &x, &out),
                      "up gives 4 outputs, but down expects 8 inputs"));
  EXPECT_TRUE(Refused(sluice_weights_read(wide.get(), &out), "weights has shape 4 x 8"));
  out.dtype = SLUICE_BF16;
  EXPECT_TRUE(Refused(sluice_activate(c, 0, &x, &out), "x has dtype f32, but out has dtype bf16"));
  EXPECT_TRUE(Refused(sluice_weights_read(w, &out), "weights has dtype f32"));
}

TEST_P(Refusal, FindsExactlyThePartialOverlaps) {
  Values buffer = Values::Gaussian(random, SLUICE_F32, 1, 64);
  for (int trial = 0; trial < 5000; ++trial) {
    const auto rows = static_cast<int64_t>(1 + random.Below(4));
    const auto cols = static_cast<int64_t>(1 + random.Below(4));
    sluice_matrix views[2];
    uint64_t elements[2] = {};
    for (int i = 0; i < 2; ++i) {
      const auto start = static_cast<int64_t>(random.Below(12));
      const auto pitch = static_cast<int64_t>(cols + random.Below(7));
      views[i] = View(buffer.floats() + start, rows, cols, pitch * 4);
      for (int64_t e = 0; e < rows * cols; ++e) {
        elements[i] |= uint64_t{1} << (start + e / cols * pitch + e % cols);
      }
    }
    const sluice_status status = sluice_activate(c, SLUICE_RELU, &views[0], &views[1]);
    if (elements[0] == elements[1] || (elements[0] & elements[1]) == 0) {
      ASSERT_EQ(status, SLUICE_OK) << sluice_last_error();
    } else {
      ASSERT_TRUE(Refused(status, "out partly overlaps x"));
    }
  }
  const sluice_matrix part = output.Slice(0, 7, 0, 8);
  const sluice_matrix shifted = output.Slice(1, 7, 0, 8);
  EXPECT_TRUE(
      Refused(sluice_gate(c, 0, nullptr, &part, &shifted, &part), "out partly overlaps up"));
}

TEST_P(Refusal, KeepsBorrowedWeightsUnchanged) {
  SLUICE_CPU_ONLY();
  const Weights borrowed(context, output, nullptr, SLUICE_BORROW);
  EXPECT_TRUE(Refused(sluice_linear(c, borrowed.get(), &x, &out), "memory that weights borrows"));
  EXPECT_TRUE(Refused(sluice_ffn(c, 0, nullptr, w, w, borrowed.get(), &x, &out), "down borrows"));
}

TEST_P(Refusal, NamesWeightsFromAnotherBackend) {
  if (Backends().size() == 1) GTEST_SKIP() << "there is no other backend";
  for (const std::string& name : Backends()) {
    if (name == backend()) continue;
    Context other(name);
    const Weights foreign(other, input);
    EXPECT_TRUE(Refused(sluice_linear(c, foreign.get(), &x, &out), "made for backend " + name));
    EXPECT_TRUE(Refused(sluice_ffn(c, 0, nullptr, foreign.get(), w, w, &x, &out), "gate was made"));
  }
}

TEST_P(Refusal, NamesGateOptionsThatMeanNothing) {
  sluice_gate_options options{sizeof(options), NAN, 0};
  EXPECT_TRUE(Refused(sluice_gate(c, 0, &options, &x, &x, &out), "limit is NaN"));
  options = {sizeof(options), 0, INFINITY};
  EXPECT_TRUE(Refused(sluice_gate(c, 0, &options, &x, &x, &out), "up_offset is inf"));
  options = {sizeof(options), 7, 0};
  EXPECT_TRUE(Refused(sluice_ffn(c, 0, &options, nullptr, w, w, &x, &out), "gate is NULL"));
}

TEST_P(Refusal, ReadsOptionsOnlyAsFarAsItUnderstandsThem) {
  struct {
    sluice_weights_options known;
    int64_t newer;
  } options{{sizeof(options), nullptr, 0, 0, 0, 0, nullptr}, 0};
  EXPECT_EQ(Create(&x, &options.known), SLUICE_OK);
  options.newer = 1;
  EXPECT_TRUE(Refused(Create(&x, &options.known), "does not know", SLUICE_UNSUPPORTED));
  for (const size_t size : {size_t{0}, sizeof(options.known) - 1, SIZE_MAX}) {
    options.known.size = size;
    EXPECT_TRUE(Refused(Create(&x, &options.known), "options->size is " + std::to_string(size)));
  }
}

TEST_P(Refusal, SaysWhatThisBackendDoesNotImplement) {
  const Values q8(SLUICE_Q8_0, 2, 32);
  sluice_matrix blocks = q8;
  blocks.cols = 31;
  EXPECT_TRUE(Refused(Create(&blocks, nullptr), "31 columns, but Q8_0 needs a multiple of 32"));
  EXPECT_TRUE(Refused(sluice_activate(c, 0, &blocks, &out), "for weights only"));
  x.memory = SLUICE_CUDA;
  EXPECT_TRUE(Refused(sluice_linear(c, w, &x, &out), "x is in CUDA memory, but out is in host"));
  if (IsGpu(backend())) return;
  EXPECT_TRUE(Refused(Create(&x, nullptr), "CUDA memory", SLUICE_UNSUPPORTED));
  out.memory = SLUICE_CUDA;
  EXPECT_TRUE(Refused(sluice_activate(c, 0, &x, &out), "CUDA memory", SLUICE_UNSUPPORTED));
  EXPECT_TRUE(Refused(sluice_linear(c, w, &x, &out), "CUDA memory", SLUICE_UNSUPPORTED));
}

TEST_P(Refusal, ReportsWeightsThatNoMemoryCanHold) {
  const sluice_matrix huge = View(input.floats(), 1, int64_t{1} << 60);
  EXPECT_TRUE(Refused(Create(&huge, nullptr), "packed weights", SLUICE_OUT_OF_MEMORY));
}

TEST_P(Refusal, KeepsEachThreadsLastError) {
  EXPECT_TRUE(Refused(sluice_activate(c, 77, &x, &out), "f is 77"));
  std::thread([&] {
    EXPECT_STREQ(sluice_last_error(), "");
    EXPECT_TRUE(Refused(sluice_activate(c, 88, &x, &out), "f is 88"));
  }).join();
  Activate(SLUICE_GELU, 1);
  EXPECT_TRUE(Refused(SLUICE_INVALID_ARGUMENT, "f is 77"));
}

TEST_P(Refusal, IsThrownByTheCppHeader) {
  try {
    context.Linear(wide, input, output);
    FAIL() << "nothing was thrown";
  } catch (const Error& error) {
    EXPECT_EQ(error.status(), SLUICE_INVALID_ARGUMENT);
    EXPECT_STREQ(error.what(), "sluice_linear: out has 8 columns, but weights gives 4 outputs");
  }
}

}  // namespace
}  // namespace sluice::test
