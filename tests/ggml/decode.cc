// decode MODEL [ACTION [ARGUMENT...]]
// A small llama.cpp program for the tests of sluice-llama. Like llama-server, it leaves it to
// llama_backend_init to load the backends. It prints its arguments, runs a prompt and a token, and
// prints the logits. ACTION is an exit status, or "wait" to wait for a signal.

#include <llama.h>
#include <unistd.h>

#include <cstdio>
#include <filesystem>
#include <iterator>
#include <numeric>
#include <string>
#include <vector>

int main(int argc, char** argv) {
  for (int i = 0; i < argc; ++i) std::printf("argument: %s\n", argv[i]);
  const std::string action = argc > 2 ? argv[2] : "0";
  llama_backend_init();
  llama_model* model = llama_model_load_from_file(argv[1], llama_model_default_params());
  llama_context_params settings = llama_context_default_params();
  settings.n_ubatch = 128;
  settings.n_threads = settings.n_threads_batch = 3;
  llama_context* context = llama_init_from_model(model, settings);

  for (const int tokens : {90, 1}) {
    std::vector<llama_token> batch(tokens);
    std::iota(batch.begin(), batch.end(), 0);
    // NOLINTNEXTLINE(clang-diagnostic-deprecated-declarations): older releases have no other.
    if (llama_decode(context, llama_batch_get_one(batch.data(), tokens)) != 0) return 1;
    const float* logits = llama_get_logits_ith(context, -1);
    for (int i = 0; i < 50; ++i) std::printf("logit: %g\n", logits[i]);
  }
  const auto threads = std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
  std::printf("threads: %td\n", threads);
  std::fflush(stdout);
  if (action == "wait") pause();
  llama_free(context);
  llama_model_free(model);
  return std::stoi(action);
}
