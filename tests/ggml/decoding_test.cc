// Every weight format, against ggml's own decoder.

#include <algorithm>
#include <cmath>
#include <vector>

#include "tests/ggml/graph.h"

namespace sluice::test {
namespace {

constexpr int64_t kRows = 150, kCols = 1024;  // which meet each entry of the largest grid

// Random bytes, in blocks that ggml decodes to moderate values.
std::vector<uint8_t> RandomBlocks(ggml_type type, std::vector<float>& decoded) {
  Random random(type);
  const size_t bytes = ggml_type_size(type), values = ggml_blck_size(type);
  std::vector<uint8_t> blocks(kRows * ggml_row_size(type, kCols));
  for (size_t i = 0; i * bytes < blocks.size();) {
    std::generate_n(&blocks[i * bytes], bytes, [&] { return static_cast<uint8_t>(random.Bits()); });
    float* own = &decoded[i * values];
    ggml_get_type_traits(type)->to_float(&blocks[i * bytes], own, values);
    i += std::all_of(own, own + values, [](float x) { return std::abs(x) < 1e20f; });
  }
  return blocks;
}

TEST(GgmlFormats, AreAllTakenAndDecodedWeightByWeightAsGgmlDoes) {
  std::vector<float> identity(kCols * kCols), expected(kRows * kCols), actual(kRows * kCols);
  for (int64_t i = 0; i < kCols; ++i) identity[i * kCols + i] = 1;
  int formats = 0;
  for (int number = GGML_TYPE_Q4_0; number < GGML_TYPE_COUNT; ++number) {
    const auto type = static_cast<ggml_type>(number);
    if (type == GGML_TYPE_BF16 || ggml_get_type_traits_cpu(type)->vec_dot == nullptr) continue;
    SCOPED_TRACE(ggml_type_name(type));
    ++formats;
    const std::vector<uint8_t> blocks = RandomBlocks(type, expected);
    const sluice_matrix matrix = View(blocks.data(), kRows, kCols, 0, type);
    Context("cpu").Convert(matrix, View(actual.data(), kRows, kCols));
    ASSERT_TRUE(actual == expected);
    Context context("cpu");
    context.Linear(Weights(context, matrix, nullptr, SLUICE_BORROW),
                   View(identity.data(), kCols, kCols), View(actual.data(), kCols, kRows));
    for (int64_t i = 0; i < kRows * kCols; ++i) {
      ASSERT_EQ(actual[i % kCols * kRows + i / kCols], expected[i]) << i;
    }
  }
  EXPECT_EQ(formats, std::size(kBlockFormats) + 1);  // and F8_E4M3
}

}  // namespace
}  // namespace sluice::test
