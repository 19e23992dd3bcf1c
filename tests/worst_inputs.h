// The inputs at which tools/sweep finds each activation's worst errors, with and without FMA.
#ifndef SLUICE_TESTS_WORST_INPUTS_H_
#define SLUICE_TESTS_WORST_INPUTS_H_

namespace sluice::test {

inline constexpr float kWorstInputs[] = {
    -0x1.0a4ab6p-1f,                                                     // Tanh
    -0x1.7d4e4cp+1f, -0x1.121dd2p+3f, -0x1.7d4b92p+1f, -0x1.136354p+3f,  // Gelu
    -0x1.73809p+1f,  -0x1.0d19fp+3f,  -0x1.6f5df6p+1f, -0x1.0e4914p+3f,  // GeluCdf
    0x1.0e8b7cp+0f,                                                      // FastGelu
    0x1.514d1p-3f,   0x1.53a69p-3f,                                      // FastGeluCdf
    -0x1.642412p+1f, -0x1.0bfa3ep+3f, -0x1.6444cap+1f, -0x1.2ed066p+3f,  // GeluErf
    -0x1.4ee23p+1f,  -0x1.10467cp+5f, -0x1.4e7adep+1f, -0x1.136faep+5f,  // QuickGelu
    -0x1.f28554p+0f, -0x1.b4a2ccp+5f, -0x1.72c8b8p+1f, -0x1.bffd2cp+5f,  // Sigmoid
    -0x1.f24e9p+0f,  -0x1.da1e1ep+5f, -0x1.f2cd6cp+0f, -0x1.e144d4p+5f,  // Silu
    -0x1.49390cp+1f, -0x1.c38ca2p+4f, -0x1.6387c4p+1f, -0x1.cea5eap+4f,  // TanhPrime
};

}  // namespace sluice::test

#endif  // SLUICE_TESTS_WORST_INPUTS_H_
