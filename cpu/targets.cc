#include "cpu/targets.h"

#include <hwy/highway.h>
#include <hwy/targets.h>

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <iterator>

#include "cpu/cpu.h"
#include "cpu/detection.h"
#include "cpu/dot_extension.h"

namespace sluice::cpu {

// What the files of cpu/simd/ define for each target. Call these only if the CPU runs that one.
#define SLUICE_DECLARE(target, space)                                  \
  namespace space {                                                    \
  size_t GetLanes();                                                   \
  const MapKernels* Maps();                                            \
  extern const SoftmaxKernel kSoftmaxes[kFloatTypes];                  \
  extern const RecurrenceKernels kRecurrences;                         \
  extern const RowKernels kRows;                                       \
  extern const ScalingKernels kScaling;                                \
  extern const AttentionKernels kAttention;                            \
  KernelsOf FloatKernels, KernelsForBlocksOf32, KernelsForBlocksOf256; \
  }
HWY_VISIT_TARGETS(SLUICE_DECLARE)
#undef SLUICE_DECLARE

namespace {

struct Built {
  int64_t bit;
  void (*fill)(Target& target);
};

#define SLUICE_ENTRY(target, space)                                              \
  {target, [](Target& to) {                                                      \
     to.lanes = space::GetLanes();                                               \
     to.maps = space::Maps();                                                    \
     to.softmaxes = space::kSoftmaxes;                                           \
     to.recurrences = &space::kRecurrences;                                      \
     to.rows = &space::kRows;                                                    \
     to.scaling = &space::kScaling;                                              \
     to.attention = &space::kAttention;                                          \
     to.matmuls = [](sluice_dtype dtype) {                                       \
       if (!IsBlockFormat(dtype)) return space::FloatKernels(dtype);             \
       return BlockOf(dtype).values < 256 ? space::KernelsForBlocksOf32(dtype)   \
                                          : space::KernelsForBlocksOf256(dtype); \
     };                                                                          \
   }},
constexpr Built kBuilt[] = {HWY_VISIT_TARGETS(SLUICE_ENTRY)};
#undef SLUICE_ENTRY

// Highway gives each target a bit. Better targets have lower bits.
constexpr int kTargetBits = 63;

void WriteName(int64_t bit, char (&name)[sizeof(Target::name)], const char* suffix = "") {
  std::snprintf(name, sizeof(name), "%s%s", hwy::TargetName(bit), suffix);
  std::transform(name, name + std::strlen(name), name,
                 [](char c) { return c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c; });
}

// The targets that this CPU runs, whether or not they were built.
int64_t RunnableTargets() {
  int64_t targets = DetectTargets() | HWY_STATIC_TARGET;
  // avx3_zen4 is avx3_dl with the bf16 dot product. Highway reports it only on AMD, but every CPU
  // that runs avx3_spr has its instructions. No kernel needs what avx3_spr adds, so this one build
  // serves Sapphire Rapids and later too.
  if ((targets & HWY_AVX3_SPR) != 0) targets |= HWY_AVX3_ZEN4;
  return targets;
}

// The default build leaves these out, as the kernels gain little from them. So they are not missed.
constexpr int64_t kOptionalTargets = HWY_SSSE3 | HWY_AVX3_SPR | HWY_AVX10_2;

constexpr int64_t BestOf(int64_t targets) { return targets & -targets; }

// Has no destructor, so a host may still call the library while it exits.
struct List {
  List() {
    const int64_t runnable = RunnableTargets();
    for (int i = 0; i < kTargetBits; ++i) {
      const int64_t bit = runnable & (int64_t{1} << i);
      const Built* built = std::find_if(std::begin(kBuilt), std::end(kBuilt),
                                        [&](const Built& entry) { return entry.bit == bit; });
      if (built == std::end(kBuilt)) continue;
      if (HasDotExtension(bit)) Add(*built, kDotExtension, DotExtensionSuffix(bit));
      Add(*built, 0, "");
    }
    const int64_t best = BestOf(runnable & ~kOptionalTargets);
    if (best != 0 && best < BestOf(runnable & HWY_TARGETS)) WarnOfMissing(best);
  }

  void Add(const Built& built, CpuFeatures features, const char* suffix) {
    built.fill(targets[count]);
    targets[count].features = features;
    WriteName(built.bit, targets[count++].name, suffix);
  }

  void WarnOfMissing(int64_t bit) {
    char name[sizeof(Target::name)];
    WriteName(bit, name);
    const char* remedy =
        (bit & (HWY_BROKEN_TARGETS)) != 0
            ? "with a newer compiler, as Highway rejects this one for that target"
            : "on this machine with -DSLUICE_TARGETS=native, or add that target to SLUICE_TARGETS";
    std::snprintf(warning, sizeof(warning),
                  "this CPU runs %s, but the best target for it in this build of Sluice is %s, "
                  "which is slower. Rebuild %s",
                  name, targets[0].name, remedy);
  }

  Target targets[2 * std::size(kBuilt)] = {};
  size_t count = 0;
  char warning[256] = {};
};

const List& GetList() {
  static const List list;
  return list;
}

}  // namespace

size_t TargetCount() { return GetList().count; }

const Target& GetTarget(size_t index) { return GetList().targets[index]; }

const char* TargetName(size_t index) { return GetTarget(index).name; }

const char* MissingTargetWarning() {
  return GetList().warning[0] != '\0' ? GetList().warning : nullptr;
}

const char* WhyUnavailable(const char* name) {
  if (std::strcmp(name, "unknown") == 0) return nullptr;  // Highway's name for an unused bit
  for (int i = 0; i < kTargetBits; ++i) {
    const int64_t bit = int64_t{1} << i;
    for (const char* suffix : {"", DotExtensionSuffix(bit)}) {
      char known[sizeof(Target::name)];
      WriteName(bit, known, suffix);
      if (std::strcmp(name, known) != 0) continue;
      return (bit & HWY_TARGETS) != 0 ? "this CPU cannot run it" : "this build does not have it";
    }
  }
  return nullptr;
}

}  // namespace sluice::cpu
