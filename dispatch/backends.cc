#include "dispatch/backends.h"

#include <algorithm>
#include <cstdlib>
#include <string>
#include <string_view>

#include "backend/failure.h"
#include "cpu/cpu.h"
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

// "cuda" or "cuda:N".
bool NamesCuda(std::string_view name) {
  constexpr std::string_view kPrefix = "cuda:";
  return name == "cuda" ||
         (name.size() > kPrefix.size() && name.substr(0, kPrefix.size()) == kPrefix &&
          name.find_first_not_of("0123456789", kPrefix.size()) == std::string_view::npos);
}

std::string UsableNames() {
  std::string names = "auto, cpu";
  for (size_t i = 0; i < sluice_backend_count(); ++i) names.append(", ") += sluice_backend_name(i);
  return names;
}

}  // namespace

Choice ChooseBackend(const char* name) {
  const char* source = "backend";
  if (name == nullptr || *name == '\0') {
    source = "SLUICE_BACKEND";
    name = std::getenv(source);
  }
  if (name == nullptr || *name == '\0') name = "auto";

  const std::string wanted = LowerCase(name);
  if (wanted == "auto" || wanted == "cpu") return {0, wanted == "auto"};
  for (size_t i = 0; i < cpu::TargetCount(); ++i) {
    if (wanted == cpu::TargetName(i)) return {i, false};
  }

  const char* reason =
      NamesCuda(wanted) ? "this build has no CUDA backend" : cpu::WhyUnavailable(wanted.c_str());
  if (reason != nullptr) {
    Fail(SLUICE_UNAVAILABLE, "%s \"%.40s\" is unavailable: %s; usable here: %s", source, name,
         reason, UsableNames().c_str());
  }
  Fail(SLUICE_INVALID_ARGUMENT, "%s \"%.40s\" is unknown; usable here: %s", source, name,
       UsableNames().c_str());
}

}  // namespace sluice

size_t sluice_backend_count(void) { return sluice::cpu::TargetCount(); }

const char* sluice_backend_name(size_t index) {
  return index < sluice::cpu::TargetCount() ? sluice::cpu::TargetName(index) : nullptr;
}

const char* sluice_version(void) { return SLUICE_VERSION; }
