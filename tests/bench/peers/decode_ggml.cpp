// llama.cpp's side of the row decode_ggml, in tokens/s, with its default settings on all the cores.
// programs/graph.cpp has the same prompts. Usage: decode_ggml FILE.gguf THREADS
#include <llama.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <vector>

namespace {

// Reads a prompt, then takes `steps` greedy steps. Gives the seconds of each.
std::vector<double> time_steps(llama_context* context, int prompt, int steps) {
  using Clock = std::chrono::steady_clock;
  llama_memory_clear(llama_get_memory(context), false);
  llama_sampler* const greedy = llama_sampler_init_greedy();
  std::vector<llama_token> tokens;
  for (int i = 0; i < prompt; ++i) tokens.push_back(1000 + 37 * i);
  std::vector<double> seconds;
  for (int step = 0; step <= steps; ++step) {
    const Clock::time_point start = Clock::now();
    if (llama_decode(context, llama_batch_get_one(tokens.data(), tokens.size())) != 0) std::abort();
    tokens = {llama_sampler_sample(greedy, context, -1)};
    seconds.push_back(std::chrono::duration<double>(Clock::now() - start).count());
  }
  llama_sampler_free(greedy);
  return seconds;
}

}  // namespace

int main(int count, char** arguments) {
  if (count != 3) return 2;
  llama_backend_init();
  llama_model* const model = llama_model_load_from_file(arguments[1], llama_model_default_params());
  if (model == nullptr) return 1;
  llama_context_params settings = llama_context_default_params();
  settings.n_ctx = 1024;
  settings.n_threads = settings.n_threads_batch = std::atoi(arguments[2]);
  llama_context* const context = llama_init_from_model(model, settings);
  if (context == nullptr) return 1;

  time_steps(context, 512, 3);
  const double prompt = time_steps(context, 512, 0)[0];
  std::vector<double> steps = time_steps(context, 16, 64);
  std::sort(steps.begin() + 1, steps.end());
  std::printf("{\"prompt\": %g, \"tokens\": %g}\n", 512 / prompt, 1 / steps[32]);
}
