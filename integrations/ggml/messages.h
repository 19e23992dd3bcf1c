// The backend's lines on standard error.
//
// llama-cpp-python points standard error at the null device while it loads a model, which is when
// Sluice has most to say. Lines are therefore held for as long as that is so.
#ifndef SLUICE_INTEGRATIONS_GGML_MESSAGES_H_
#define SLUICE_INTEGRATIONS_GGML_MESSAGES_H_

#include <string>

namespace sluice::ggml {

// Prints "sluice: ", the text and a line break.
void Say(const std::string& text);

// Prints the lines that are held, if they can now be seen. That is also tried at exit.
void SayWhatIsHeld();

}  // namespace sluice::ggml

#endif  // SLUICE_INTEGRATIONS_GGML_MESSAGES_H_
