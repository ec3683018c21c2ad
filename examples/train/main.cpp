// tenon-train: trains a small byte-level language model on a text file.
#include "common/cli.hpp"
#include "common/run.hpp"
#include "ranks.hpp"
#include "trainer.hpp"

namespace {

constexpr const char* examples = R"(Examples:
  tenon-train --text book.txt --checkpoint run
  tenon-train --text book.txt --checkpoint run --steps 1000    (goes on from step 300)
  mpirun -n 2 tenon-train --text book.txt --dtype bf16 --parallel vocab

A resumed run keeps its --learning-rate, --dtype and --loss-scale, unless others are given.)";

}  // namespace

int main(int argc, char** argv) {
  using namespace tenon::examples;
  TrainSettings settings;
  CLI::App app("Trains a small language model to predict the next byte of a text.", "tenon-train");
  app.footer(examples);
  app.get_formatter()->column_width(36);
  const auto option = [&](const char* name, auto& value, const char* type, const char* help) {
    return app.add_option(name, value, help)->type_name(type)->capture_default_str();
  };
  constexpr std::int64_t billion = 1'000'000'000;

  option("--text", settings.text, "FILE", "The text to learn")->required();
  option("--steps", settings.steps, "N", "The step to stop at")
      ->transform(whole_number(0, billion));
  option("--seed", settings.seed, "S", "Of the weights, the order of examples and the sample")
      ->transform(whole_number());
  option("--checkpoint", settings.checkpoint, "DIR", "Save here, and resume from here")
      ->check(not_empty());
  option("--checkpoint-every", settings.checkpoint_every, "N", "Steps between saves")
      ->transform(whole_number(1, billion));
  option("--batch", settings.batch, "N", "Examples in a step, over all ranks")
      ->transform(whole_number(1, billion));
  option("--context", settings.context, "N", "Bytes that the model looks back")
      ->transform(whole_number(1, 4096));
  option("--hidden", settings.hidden, "N", "Hidden units")->transform(whole_number(1, billion));
  option("--learning-rate", settings.learning_rate, "X", "After a warm-up of 20 steps")
      ->default_str(exact(TrainSettings::usual_learning_rate))
      ->check(between(0, 10));
  option("--dtype", settings.dtype, "TYPE", "What to compute in; master weights are f32")
      ->default_str(TrainSettings::usual_dtype)
      ->check(CLI::IsMember({"f32", "bf16", "f16"}));
  option("--loss-scale", settings.loss_scale, "X", "Where the loss scale starts, for bf16 and f16")
      ->default_str(exact(TrainSettings::usual_loss_scale))
      ->check(between(1, 1e38));
  option("--parallel", settings.parallel, "BY", "What ranks divide: the batch or the output layer")
      ->check(CLI::IsMember({"data", "vocab"}));
  option("--sample", settings.sample, "N", "Bytes of text to generate at the end")
      ->transform(whole_number(0, 1'000'000));
  add_encoding_flag(app, settings);
  add_common_flags(app, settings);

  return run_main(app, argc, argv, [&] {
    run_on_ranks([&](const tenon::Communicator& ranks) { train(settings, ranks); });
    return 0;
  });
}
