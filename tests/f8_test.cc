// Weights in F8_E4M3.

#include <cmath>
#include <functional>

#include "tests/layer_fixture.h"

namespace sluice::test {
namespace {

SLUICE_SUITE_OF(F8, LayerFixture);

TEST_P(F8, DecodesEveryByteInALayerAndInAConversion) {
  SLUICE_CPU_ONLY();
  Values matrix(SLUICE_F8_E4M3, 256, 1);
  for (int byte = 0; byte < 256; ++byte) matrix.SetBits(byte, 0, byte);
  const Values converted(SLUICE_F32, 256, 1);
  context.Convert(matrix, converted);
  EXPECT_TRUE(SameBits(converted, matrix.As(SLUICE_F32)));
  EXPECT_EQ(converted.Get(0x7E, 0), 448);
  EXPECT_EQ(converted.Get(0x81, 0), -0x1p-9f);
  for (const int64_t rows : {1, 40}) {
    Values ones(SLUICE_F32, rows, 1), out(SLUICE_F32, rows, 256);
    for (int64_t row = 0; row < rows; ++row) ones.Set(row, 0, 1);
    context.Linear(Weights(context, matrix), ones, out);
    for (int byte = 0; byte < 256; ++byte) {
      const float y = out.Get(rows - 1, byte);
      EXPECT_TRUE(byte % 128 == 127 ? std::isnan(y) : y == matrix.Get(byte, 0)) << byte;
    }
  }
}

TEST_P(F8, TakesAnyShapeAndGivesTheSameBitsInAnyBatch) {
  SLUICE_CPU_ONLY();
  for (const auto& [outputs, inputs] : {std::pair{33, 7}, {70, 256}, {35, 601}}) {
    const Layer layer(random, SLUICE_F8_E4M3, outputs, inputs, true, 3);
    const Values x = Values::Gaussian(random, SLUICE_F32, 39, inputs), all(SLUICE_F32, 39, outputs);
    context.Linear(layer.Load(context, SLUICE_PACK, SLUICE_PRECISION_FAST), x, all);
    EXPECT_TRUE(Accurate(all, x, std::cref(layer)));
    for (const int64_t rows : {1, 2, 5, 13}) {
      const Values out(SLUICE_F32, rows, outputs);
      context.Linear(layer.Load(context, SLUICE_BORROW), x.Slice(3, rows, 0, inputs), out);
      EXPECT_TRUE(SameBits(out, Crop(all, 3, rows, 0, outputs))) << rows;
    }
  }
}

TEST_P(F8, IsRefusedWhereItWouldBeWrittenOrOnAGpu) {
  const Values bytes(SLUICE_F8_E4M3, 2, 8), floats(SLUICE_F32, 2, 8);
  const sluice_matrix f8 = bytes, f32 = floats;
  EXPECT_TRUE(Refused(sluice_convert(context.get(), &f32, &f8), "F8_E4M3", SLUICE_UNSUPPORTED));
  EXPECT_TRUE(Refused(sluice_activate(context.get(), SLUICE_RELU, &f8, &f8), "for weights only"));
  if (!IsGpu(backend())) return;
  sluice_weights* weights = nullptr;
  EXPECT_TRUE(Refused(sluice_convert(context.get(), &f8, &f32), "no F8_E4M3", SLUICE_UNSUPPORTED));
  EXPECT_TRUE(Refused(sluice_weights_create(context.get(), &f8, nullptr, &weights), "no F8_E4M3",
                      SLUICE_UNSUPPORTED));
}

}  // namespace
}  // namespace sluice::test
