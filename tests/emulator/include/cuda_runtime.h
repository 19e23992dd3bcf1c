// Stands in for CUDA's header of this name: the part of the language and of the runtime that Sluice
// and its tests use. tests/emulator/emulator.h says how it behaves.
#ifndef SLUICE_TESTS_EMULATOR_INCLUDE_CUDA_RUNTIME_H_
#define SLUICE_TESTS_EMULATOR_INCLUDE_CUDA_RUNTIME_H_

#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>

namespace sluice::emulator {
// Waits for the thread's whole warp, and gives what each of its lanes offered.
using Offers = std::array<uint32_t, 32>;
const Offers& Exchange(uint32_t offer);
// Ends the process, for what CUDA leaves undefined.
[[noreturn]] void Misused(const char* how);
}  // namespace sluice::emulator

// NOLINTBEGIN(bugprone-reserved-identifier): these are CUDA's names

// ---- The language. One block runs at a time, so its shared memory can be static. ----

#define __global__
#define __device__
#define __grid_constant__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static
#define __align__(bytes) __attribute__((aligned(bytes)))

struct dim3 {
  explicit dim3(unsigned count = 1) : x(count) {}
  unsigned x;
};
extern dim3 threadIdx, blockIdx, blockDim, gridDim;

void __syncthreads();
inline void __syncwarp() { sluice::emulator::Exchange(0); }
[[noreturn]] inline void __trap() { sluice::emulator::Misused("a kernel trapped"); }

template <class T>
T __shfl_sync(unsigned /*mask*/, T value, unsigned lane) {
  return __builtin_bit_cast(T,
                            sluice::emulator::Exchange(__builtin_bit_cast(uint32_t, value))[lane]);
}
template <class T>
T __shfl_xor_sync(unsigned mask, T value, int distance) {
  return __shfl_sync(mask, value, threadIdx.x % 32 ^ distance);
}

inline uint32_t max(uint32_t a, uint32_t b) { return a > b ? a : b; }
inline uint32_t __funnelshift_r(uint32_t low, uint32_t high, uint32_t shift) {
  return (uint64_t{high} << 32 | low) >> shift % 32;
}
inline uint32_t __byte_perm(uint32_t low, uint32_t high, uint32_t selectors) {
  const uint64_t both = uint64_t{high} << 32 | low;
  const auto pick = [&](int i) { return (both >> 8 * (selectors >> 4 * i & 7) & 0xFF) << 8 * i; };
  return pick(0) | pick(1) | pick(2) | pick(3);
}
inline int __dp4a(int a, int b, int sum) {
  for (int i = 0; i < 32; i += 8) sum += static_cast<int8_t>(a >> i) * static_cast<int8_t>(b >> i);
  return sum;
}

inline float __fadd_rn(float a, float b) { return a + b; }
inline float __fsub_rn(float a, float b) { return a - b; }
inline float __fmul_rn(float a, float b) { return a * b; }
inline float __fmaf_rn(float a, float b, float c) { return std::fma(a, b, c); }
inline float __uint_as_float(uint32_t bits) { return __builtin_bit_cast(float, bits); }
inline float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }
inline int __float_as_int(float value) { return __builtin_bit_cast(int, value); }
inline uint32_t __float_as_uint(float value) { return __builtin_bit_cast(uint32_t, value); }

// NOLINTEND(bugprone-reserved-identifier)

// rcp.approx.ftz.f32, which may be 1 ULP off. This one rounds the wrong way whenever it rounds.
inline float RoughReciprocal(float b) {
  const auto flush = [](float x) { return std::fabs(x) < 0x1p-126f ? 0 * x : x; };
  const float nearest = 1 / flush(b);
  const double error = 1 / double{flush(b)} - nearest;
  return flush(error == 0 || std::isnan(error) ? nearest
                                               : std::nextafter(nearest, error * INFINITY));
}

// ---- The runtime ----

#define CUDART_VERSION 13000

enum cudaError_t {
  cudaSuccess = 0,
  cudaErrorInvalidValue = 1,
  cudaErrorMemoryAllocation = 2,
  cudaErrorInvalidConfiguration = 9,
  cudaErrorInvalidPitchValue = 12,
  cudaErrorInsufficientDriver = 35,
  cudaErrorInvalidDevice = 101,
  cudaErrorNoKernelImageForDevice = 209,
  cudaErrorInvalidResourceHandle = 400,
  cudaErrorLaunchFailure = 719,
  cudaErrorStreamCaptureUnsupported = 900,
  cudaErrorStreamCaptureIsolation = 905,
  cudaErrorStreamCaptureImplicit = 906,
};
enum cudaMemcpyKind { cudaMemcpyDefault = 4 };
enum cudaMemoryType { cudaMemoryTypeUnregistered, cudaMemoryTypeHost, cudaMemoryTypeDevice };
enum cudaStreamCaptureMode { cudaStreamCaptureModeGlobal, cudaStreamCaptureModeRelaxed = 2 };
enum cudaStreamCaptureStatus { cudaStreamCaptureStatusNone, cudaStreamCaptureStatusActive };
inline constexpr unsigned cudaEnableDefault = 0;
inline constexpr unsigned cudaStreamNonBlocking = 1;
inline constexpr unsigned cudaEventDisableTiming = 2;

using cudaStream_t = struct CUstream_st*;
using cudaEvent_t = struct CUevent_st*;
using cudaGraph_t = struct CUgraph_st*;
using cudaGraphExec_t = cudaGraph_t;
inline constexpr cudaStream_t cudaStreamPerThread = nullptr;

enum cudaDeviceAttr { cudaDevAttrMultiProcessorCount };
enum cudaFuncAttribute { cudaFuncAttributeMaxDynamicSharedMemorySize };
enum cudaLaunchAttributeID { cudaLaunchAttributeProgrammaticStreamSerialization = 1 };

struct cudaFuncAttributes {
  int numRegs;
  int ptxVersion;
};
struct cudaLaunchAttribute {
  cudaLaunchAttributeID id;
  struct {
    int programmaticStreamSerializationAllowed;
  } val;
};
struct cudaLaunchConfig_t {
  dim3 gridDim;
  dim3 blockDim;
  size_t dynamicSmemBytes;
  cudaStream_t stream;
  cudaLaunchAttribute* attrs;
  unsigned numAttrs;
};
struct cudaPointerAttributes {
  cudaMemoryType type;
  int device;
};

cudaError_t cudaGetLastError();
const char* cudaGetErrorName(cudaError_t error);
const char* cudaGetErrorString(cudaError_t error);

cudaError_t cudaGetDeviceCount(int* count);
cudaError_t cudaGetDevice(int* device);
cudaError_t cudaSetDevice(int device);
cudaError_t cudaDeviceSynchronize();
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device);
cudaError_t cudaDriverGetVersion(int* version);
cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned version,
                                             unsigned long long flags);

cudaError_t cudaMalloc(void** data, size_t bytes);
cudaError_t cudaMallocHost(void** data, size_t bytes);
cudaError_t cudaFree(void* data);
cudaError_t cudaFreeHost(void* data);
cudaError_t cudaMemGetInfo(size_t* free, size_t* total);
cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* data);
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream);
cudaError_t cudaMemcpy2DAsync(void* to, size_t to_pitch, const void* from, size_t from_pitch,
                              size_t width, size_t height, cudaMemcpyKind kind,
                              cudaStream_t stream);

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags);
cudaError_t cudaStreamDestroy(cudaStream_t stream);
cudaError_t cudaStreamSynchronize(cudaStream_t stream);
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags);
cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags);
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream);
cudaError_t cudaEventSynchronize(cudaEvent_t event);
cudaError_t cudaEventDestroy(cudaEvent_t event);

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode);
cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status,
                                     unsigned long long* id);
cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode);
cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph);
cudaError_t cudaGraphInstantiate(cudaGraphExec_t* runnable, cudaGraph_t graph,
                                 unsigned long long flags);
cudaError_t cudaGraphLaunch(cudaGraphExec_t runnable, cudaStream_t stream);
cudaError_t cudaGraphDestroy(cudaGraph_t graph);
inline cudaError_t cudaGraphExecDestroy(cudaGraphExec_t runnable) {
  return cudaGraphDestroy(runnable);
}

namespace sluice::emulator {

// A kernel, and whether it was built for sm_90a alone. The build defines that macro for those.
struct Kernel {
  const void* address;
  bool for_hopper;
};
template <class Argument>
Kernel Describe(void (*kernel)(Argument)) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  return {reinterpret_cast<const void*>(kernel), true};
#else
  return {reinterpret_cast<const void*>(kernel), false};
#endif
}

cudaError_t FindImage(Kernel kernel, cudaFuncAttributes* attributes);
cudaError_t AllowSharedBytes(Kernel kernel, int bytes);
cudaError_t Launch(Kernel kernel, const cudaLaunchConfig_t& config,
                   const std::function<void()>& thread);

}  // namespace sluice::emulator

template <class Argument>
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, void (*kernel)(Argument)) {
  return sluice::emulator::FindImage(sluice::emulator::Describe(kernel), attributes);
}

template <class Argument>
cudaError_t cudaFuncSetAttribute(void (*kernel)(Argument), cudaFuncAttribute /*name*/, int value) {
  return sluice::emulator::AllowSharedBytes(sluice::emulator::Describe(kernel), value);
}

template <class Argument>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Argument),
                               const Argument& argument) {
  return sluice::emulator::Launch(sluice::emulator::Describe(kernel), *config,
                                  [=] { kernel(argument); });
}

#endif  // SLUICE_TESTS_EMULATOR_INCLUDE_CUDA_RUNTIME_H_
