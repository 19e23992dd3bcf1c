// The inputs at which tools/sweep finds each activation's worst errors, with and without FMA.
#ifndef SLUICE_TESTS_WORST_INPUTS_H_
#define SLUICE_TESTS_WORST_INPUTS_H_

namespace sluice::test {

// clang-format off
inline constexpr float kWorstInputs[] = {
    -0x1.4a3918p+2f, -0x1.cfd3dap+2f,  // Tanh
    -0x1.7dbf0ap+1f, -0x1.118f9ap+3f, -0x1.7e1bb2p+1f, -0x1.136354p+3f,  // Gelu
    -0x1.6eca36p+1f, -0x1.0d19fp+3f, -0x1.6e968ap+1f, -0x1.0e4914p+3f,  // GeluCdf
    0x1.0e8b7cp+0f,  // FastGelu
    0x1.514d1p-3f, 0x1.53a69p-3f,  // FastGeluCdf
    -0x1.642412p+1f, -0x1.0bfa3ep+3f, -0x1.6444cap+1f, -0x1.2ed066p+3f,  // GeluErf
    -0x1.5669f4p+1f, -0x1.1058f8p+5f, -0x1.526006p+1f, -0x1.168d74p+5f,  // QuickGelu
    -0x1.5c03ap+1f, -0x1.b8de9p+5f, -0x1.63e87ep+1f, -0x1.c0d67cp+5f,  // Sigmoid
    -0x1.e40f22p+0f, -0x1.d64218p+5f, -0x1.e9e092p+0f, -0x1.e48474p+5f,  // Silu
    -0x1.49390cp+1f, -0x1.c38ca2p+4f, -0x1.6387c4p+1f, -0x1.cea5eap+4f,  // TanhPrime
};
// clang-format on

}  // namespace sluice::test

#endif  // SLUICE_TESTS_WORST_INPUTS_H_
