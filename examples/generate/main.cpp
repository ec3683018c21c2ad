// tenon-generate: continues text with a Llama-architecture model.
#include <unistd.h>

#include <cstdio>

#include "common/cli.hpp"
#include "common/report.hpp"
#include "generate/request.hpp"
#include "generate/transcript.hpp"
#include "hub/model_folder.hpp"
#include "tenon/progress_line.hpp"

namespace tenon::generate {
namespace {

struct Flags {
  examples::CommonFlags common;
  std::string model;
  std::optional<DType> dtype;
  Prompt prompt{.source = "--prompt"};  // also the defaults of a file's prompts
  std::optional<std::string> prompts_file;
  bool chat = false;
  EngineOptions engine;
};

Llama load_model(const Stream& stream, const std::filesystem::path& folder,
                 const LlamaConfig& config, std::optional<DType> dtype) {
  ProgressLine bar("loading");
  return {stream, folder, config, dtype, bar.function()};
}

int generate(Flags flags) {
  const std::vector<Prompt> prompts =
      flags.prompts_file ? read_prompts(*flags.prompts_file, flags.common.encoding, flags.prompt)
                         : std::vector{flags.prompt};
  const std::filesystem::path folder = hub::find_model(flags.model);
  const LlamaConfig config(folder);
  const RequestMaker maker(folder, config, flags.chat);
  const Device device = open_device(flags.common.device);

  Transcript transcript(prompts.size(), !flags.common.json, flags.prompts_file.has_value());
  std::vector<Request> requests;
  std::vector<std::size_t> input_of;
  for (std::size_t input = 0; input < prompts.size(); ++input) {
    if (!prompts[input].error.empty()) {
      transcript.fail(input, prompts[input].error);
      continue;
    }
    try {
      requests.push_back(maker.make(prompts[input]));
      input_of.push_back(input);
    } catch (const std::runtime_error& error) {
      transcript.fail(input, prompts[input].source + ": " + error.what());
    }
  }

  if (!requests.empty()) {
    const Stream stream = device.create_stream("generate");
    const Llama model = load_model(stream, folder, config, flags.dtype);
    flags.engine.graphs = !flags.common.no_graphs;
    Engine engine(stream, model, requests, maker.complete(flags.engine));
    engine.warm_up();
    device.end_warmup();

    ProgressLine bar("generating", flags.common.json || isatty(STDOUT_FILENO) == 0);
    for (std::size_t finished = 0; !engine.done();) {
      for (const Update& update : engine.step()) {
        const std::size_t input = input_of[update.request];
        if (update.token) transcript.append(input, maker.tokenizer().bytes(*update.token));
        if (!update.ending) continue;
        ++finished;
        transcript.end(input, *update.ending);
        if (update.ending == Ending::bad_logits) {
          bar.erase();
          transcript.fail(input, prompts[input].source + ": the model's logits have a NaN");
        }
      }
      transcript.show();
      bar.update(finished, requests.size());
    }
  }

  if (!flags.chat && !flags.prompts_file && transcript.texts[0].empty() &&
      transcript.endings[0] == ending_name(Ending::stop_token)) {
    std::fputs("tenon-generate: the model has nothing to add; for an answer, try --chat\n", stderr);
  }
  if (flags.common.json) {
    examples::Report report(device);
    report.set("texts", transcript.texts);
    report.set("endings", transcript.endings);
    report.set("errors", transcript.errors);
    report.print();
  }
  return std::ranges::count(transcript.endings, "error") == 0 ? 0 : 1;
}

void add_flags(CLI::App& app, Flags& flags) {
  app.add_option("--model", flags.model, "A Hugging Face model's folder, or its name in the cache")
      ->required();
  CLI::App& input = *app.add_option_group("Input");
  input.add_option("--prompt", flags.prompt.text, "Text to continue");
  input.add_option(
      "--prompts", flags.prompts_file,
      "A file with a prompt per line, or JSON Lines or a JSON list of requests such as\n"
      R"({"prompt": "Hi", "temperature": 0.8, "seed": 1})");
  input.require_option(1);
  app.add_flag("--chat", flags.chat,
               "Put each prompt to the model as a question, in its chat format");
  app.add_option("--max-tokens", flags.prompt.max_tokens,
                 "The most tokens to add to a prompt (default: the model's, or 64)")
      ->transform(examples::whole_number(1, INT32_MAX));
  app.add_option("--temperature", flags.prompt.temperature,
                 "0 always takes the likeliest token (default: the model's, or 0)")
      ->check(examples::between(0, INT32_MAX));
  app.add_option("--top-k", flags.prompt.top_k,
                 "Draw from this many tokens; 0 means all (default: the model's, or 0)")
      ->transform(examples::whole_number(0, INT32_MAX));
  app.add_option("--top-p", flags.prompt.top_p,
                 "Draw from the tokens that hold this probability (default: the model's, or 1)")
      ->check(examples::between(0, 1));
  app.add_option("--seed", flags.prompt.seed, "Makes the draws repeatable")
      ->transform(examples::whole_number());
  app.add_option_function<std::string>(
         "--dtype", [&](const std::string& name) { flags.dtype = parse_dtype(name); },
         "Of activations and the cache (default: the weights' on an accelerator, else f32)")
      ->check(CLI::IsMember({"f32", "bf16", "f16"}));
  app.add_option("--batch", flags.engine.batch, "The most requests that run at once")
      ->transform(examples::whole_number(1, INT32_MAX))
      ->capture_default_str();
  app.add_option_function<std::string>(
      "--buckets",
      [&](const std::string& text) {
        try {
          flags.engine.buckets = Buckets::parse(text);
        } catch (const Error& error) {
          throw CLI::ValidationError("--buckets", error.what());
        }
      },
      "Batch sizes to pad to: LEAST:STEP:MOST, a list, or off (default: 1:8:BATCH)");
  examples::add_encoding_flag(app, flags.common);
  examples::add_common_flags(app, flags.common);
}

}  // namespace
}  // namespace tenon::generate

int main(int argc, char** argv) {
  CLI::App app("Continues text with a Llama-architecture language model.", "tenon-generate");
  app.footer(
      "Example:\n"
      "  tenon-generate --model HuggingFaceTB/SmolLM2-135M-Instruct --chat --prompt 'What is "
      "gravity?'");
  tenon::generate::Flags flags;
  tenon::generate::add_flags(app, flags);
  return tenon::examples::run_main(app, argc, argv,
                                   [&] { return tenon::generate::generate(flags); });
}
