#include "dispatch/backends.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdio>
#include <cstdlib>
#include <optional>
#include <string>
#include <string_view>

#include "backend/failure.h"
#include "cpu/cpu.h"
#include "cuda/gpu.h"
#include "sluice/sluice.h"

namespace sluice {
namespace {

// In ASCII, whatever the host's locale.
std::string LowerCase(std::string text) {
  for (char& c : text) {
    if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
  }
  return text;
}

// The N of "cuda:N", or for "cuda" the best GPU, if any is usable.
std::optional<int> NamedGpu(std::string_view name) {
  if (name == "cuda") return std::max(FirstUsableGpu(), 0);
  constexpr std::string_view kPrefix = "cuda:";
  if (name.size() <= kPrefix.size() || name.substr(0, kPrefix.size()) != kPrefix ||
      name.find_first_not_of("0123456789", kPrefix.size()) != std::string_view::npos) {
    return std::nullopt;
  }
  int device = cuda::kMaxDevices;  // stays so if the number is too large
  std::from_chars(name.data() + kPrefix.size(), name.data() + name.size(), device);
  return device;
}

struct UsableGpus {
  UsableGpus() {
    for (int device = 0; device < cuda::DeviceCount(); ++device) {
      if (cuda::WhyUnusable(device) == nullptr) devices[count++] = device;
    }
  }

  std::array<int, cuda::kMaxDevices> devices{};
  size_t count = 0;
};

const UsableGpus& Gpus() {
  static const UsableGpus gpus;
  return gpus;
}

std::string UsableNames() {
  std::string names = "auto, cpu";
  for (size_t i = 0; i < sluice_backend_count(); ++i) names.append(", ") += sluice_backend_name(i);
  return names;
}

}  // namespace

const char* GpuName(int device) {
  static const auto names = [] {
    std::array<char[20], cuda::kMaxDevices> all{};
    for (int i = 0; i < cuda::kMaxDevices; ++i) std::snprintf(all[i], sizeof(all[i]), "cuda:%d", i);
    return all;
  }();
  return names[device];
}

int FirstUsableGpu() {
  for (int device = 0; device < cuda::DeviceCount(); ++device) {
    if (cuda::WhyUnusable(device) == nullptr) return device;
  }
  return kOnCpu;
}

Choice ChooseBackend(const char* name) {
  const char* source = "backend";
  if (name == nullptr || *name == '\0') {
    source = "SLUICE_BACKEND";
    name = std::getenv(source);
  }
  if (name == nullptr || *name == '\0') name = "auto";

  const std::string wanted = LowerCase(name);
  if (wanted == "auto" || wanted == "cpu") return {wanted == "auto", 0, kOnCpu};
  for (size_t i = 0; i < cpu::TargetCount(); ++i) {
    if (wanted == cpu::TargetName(i)) return {false, i, kOnCpu};
  }

  const std::optional<int> device = NamedGpu(wanted);
  const char* reason = device ? cuda::WhyUnusable(*device) : cpu::WhyUnavailable(wanted.c_str());
  if (device && reason == nullptr) return {false, 0, *device};
  if (reason != nullptr) {
    Fail(SLUICE_UNAVAILABLE, "%s \"%.40s\" is unavailable: %s; usable here: %s", source, name,
         reason, UsableNames().c_str());
  }
  Fail(SLUICE_INVALID_ARGUMENT, "%s \"%.40s\" is unknown; usable here: %s", source, name,
       UsableNames().c_str());
}

}  // namespace sluice

size_t sluice_backend_count(void) { return sluice::Gpus().count + sluice::cpu::TargetCount(); }

const char* sluice_backend_name(size_t index) {
  const sluice::UsableGpus& gpus = sluice::Gpus();
  if (index < gpus.count) return sluice::GpuName(gpus.devices[index]);
  return index < sluice_backend_count() ? sluice::cpu::TargetName(index - gpus.count) : nullptr;
}

const char* sluice_version(void) { return SLUICE_VERSION; }
