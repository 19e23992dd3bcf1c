// Finds a ggml among the libraries of the process, and sets the functions of ggml.h from it.
#ifndef SLUICE_INTEGRATIONS_GGML_HOST_BINDING_H_
#define SLUICE_INTEGRATIONS_GGML_HOST_BINDING_H_

#include <stdexcept>
#include <string>

namespace sluice::ggml {

// The ggml that the code at `caller` calls, as a handle for FindIn; or null if there is none.
// Python loads ggml late and privately, and may load several.
void* FindGgml(const void* caller);

// Throws if that ggml lacks a function, or if another is bound already.
void Bind(void* ggml);

// Another function of the ggml that is bound, or null.
void* FindOptional(const std::string& name);

// Refuses a ggml that does not behave as ggml.h says.
inline void Require(bool agrees, const std::string& what) {
  if (agrees) return;
  throw std::runtime_error("it does not know this ggml's " + what +
                           "; update Sluice, or llama.cpp if that is the older");
}

}  // namespace sluice::ggml

#endif  // SLUICE_INTEGRATIONS_GGML_HOST_BINDING_H_
