// tenon ckpt ls|print|verify|convert
#include <CLI/CLI.hpp>
#include <algorithm>
#include <array>
#include <cstdio>
#include <filesystem>
#include <future>
#include <iomanip>
#include <iostream>

#include "commands.hpp"
#include "size_flag.hpp"
#include "support/printable.hpp"
#include "support/size_text.hpp"
#include "tenon/checkpoint.hpp"
#include "tenon/progress_line.hpp"
#include "tenon/transfer.hpp"

namespace tenon::cli {
namespace {

struct Arguments {
  std::string path;
  std::string output;
  std::vector<std::string> names;
  std::string device;
  std::string dtype;
  std::uint64_t shard_bytes = 0;
  bool ignore_checksums = false;
};

using detail::printable;

std::uint64_t size_of(const Checkpoint& checkpoint, const std::string& name) {
  std::uint64_t bits = dtype_bits(checkpoint.dtype(name));
  for (const std::int64_t extent : checkpoint.shape(name)) bits *= extent;
  return bits / 8;
}

std::string summary_of(const Checkpoint& checkpoint) {
  const std::vector<std::string> names = checkpoint.names();
  std::uint64_t bytes = 0;
  for (const std::string& name : names) bytes += size_of(checkpoint, name);
  return std::to_string(names.size()) + (names.size() == 1 ? " tensor, " : " tensors, ") +
         detail::size_text(bytes);
}

// The file of each step if `path` is a training run's folder, oldest first; else `path` itself.
std::vector<std::string> checkpoints_at(const std::string& path) {
  std::vector<std::string> paths;
  if (std::error_code ignored; std::filesystem::is_directory(path, ignored)) {
    const CheckpointFolder folder(path);
    for (const std::int64_t step : folder.steps()) paths.push_back(folder.path(step));
  }
  return paths.empty() ? std::vector{path} : paths;
}

// A training run's folder stands for the step that the run would resume from.
Checkpoint open_one(const Arguments& arguments) {
  const std::string& path = arguments.path;
  if (checkpoints_at(path).front() == path) {
    return {path, arguments.ignore_checksums ? Checksums::ignore : Checksums::check};
  }
  if (arguments.ignore_checksums) {
    throw CLI::ValidationError("--ignore-checksums", "needs one step's file, not the run's folder");
  }
  const CheckpointFolder folder(path);
  const std::string newest = folder.path(folder.newest().value());
  std::cerr << "the newest whole step is " << printable(newest) << '\n';
  return Checkpoint(newest);
}

void list(const Arguments& arguments) {
  const Checkpoint checkpoint = open_one(arguments);
  std::vector<std::array<std::string, 4>> rows{{"name", "dtype", "shape", "size"}};
  for (const std::string& name : checkpoint.names()) {
    rows.push_back({printable(name), std::string(dtype_name(checkpoint.dtype(name))),
                    to_string(checkpoint.shape(name)),
                    detail::size_text(size_of(checkpoint, name))});
  }
  std::array<int, 4> widths{};
  for (const auto& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) {
      // One very long name does not widen every line.
      widths[i] = std::max(widths[i], static_cast<int>(std::min<std::size_t>(row[i].size(), 80)));
    }
  }
  for (const auto& row : rows) {
    for (std::size_t i = 0; i < 3; ++i) {
      std::cout << std::left << std::setw(widths[i]) << row[i] << "  ";
    }
    std::cout << std::right << std::setw(widths[3]) << row[3] << '\n';
  }
  std::cout << '\n'
            << summary_of(checkpoint)
            << (checkpoint.has_checksums() ? ", with checksums\n" : ", no checksums\n");
  for (const auto& [key, value] : checkpoint.metadata()) {
    std::cout << "metadata " << printable(key) << ": " << printable(value) << '\n';
  }
}

void print_values(const Arguments& arguments) {
  const Checkpoint checkpoint = open_one(arguments);
  const Stream stream = open_device("cpu:0").create_stream();
  for (const std::string& name : arguments.names.empty() ? checkpoint.names() : arguments.names) {
    // One at a time, so that a checkpoint need not fit in memory.
    Tensor tensor;
    {
      ProgressLine line("reading");
      tensor =
          load(stream, checkpoint, LoadOptions().only({name}).progress(line.function())).at(name);
    }
    std::promise<std::string> text;
    print(stream, printable(name), tensor, [&](const std::string& line) { text.set_value(line); });
    std::cout << text.get_future().get() << '\n';
  }
}

void verify_one(const std::string& path) {
  const Checkpoint checkpoint(path);
  checkpoint.verify(ProgressLine("verifying").function());
  std::cout << printable(path) << ": " << summary_of(checkpoint)
            << (checkpoint.has_checksums()
                    ? ", all checksums match\n"
                    : ", complete and readable; it has no checksums to verify the values by\n");
}

void verify(const Arguments& arguments) {
  std::vector<std::string> paths = checkpoints_at(arguments.path);
  // A run's folder may hold a finished model beside its steps.
  for (const char* name : {"/model.safetensors", "/model.safetensors.index.json"}) {
    if (paths.front() != arguments.path && std::filesystem::exists(arguments.path + name)) {
      paths.push_back(arguments.path + name);
    }
  }
  if (paths.size() == 1) return verify_one(paths.front());
  std::size_t damaged = 0;
  for (const std::string& path : paths) {
    try {
      verify_one(path);
    } catch (const Error& error) {
      std::cerr << error.what() << '\n';
      ++damaged;
    }
  }
  if (damaged == 0) return;
  throw Error(ErrorCode::bad_data, std::to_string(damaged) + " of " + std::to_string(paths.size()) +
                                       " checkpoints did not verify");
}

void convert_file(const Arguments& arguments) {
  if (arguments.shard_bytes != 0 && !arguments.output.ends_with(".index.json")) {
    throw CLI::ValidationError("--shard-size", "needs an OUT that ends in .index.json");
  }
  const Checkpoint input = open_one(arguments);
  const Stream stream = open_device(arguments.device).create_stream();
  const std::vector<std::string> names = arguments.names.empty() ? input.names() : arguments.names;
  SaveOptions saving;
  if (!arguments.dtype.empty()) saving.cast(parse_dtype(arguments.dtype));
  if (arguments.shard_bytes != 0) saving.shard_bytes(arguments.shard_bytes);
  if (!arguments.output.ends_with(".npy")) {
    saving.metadata(input.metadata());
  } else if (names.size() != 1) {
    throw Error(ErrorCode::invalid_argument, "an .npy file holds one tensor, not " +
                                                 std::to_string(names.size()) +
                                                 "; choose one with --only NAME");
  } else if (!input.metadata().empty()) {
    std::cerr << "leaving out the metadata, which an .npy file cannot hold\n";
  }
  convert(stream, input, names, arguments.output,
          saving.progress(ProgressLine("converting").function()));
  std::cout << printable(arguments.output) << ": " << summary_of(Checkpoint(arguments.output))
            << '\n';
}

}  // namespace

void add_ckpt_commands(CLI::App& app) {
  const auto arguments = std::make_shared<Arguments>();
  CLI::App* ckpt = app.add_subcommand("ckpt", "List, print, verify or convert a checkpoint");
  ckpt->require_subcommand(1);
  ckpt->footer("Example:\n  tenon ckpt verify model.safetensors");
  const auto add = [&](const std::string& name, const char* purpose, const char* path_label,
                       const char* example, void (*run)(const Arguments&)) {
    CLI::App* command = ckpt->add_subcommand(name, purpose);
    command
        ->add_option(path_label, arguments->path,
                     "A safetensors file, shard index, .npy or .npz file, a model's folder, or a "
                     "training run's")
        ->required();
    if (run != verify) {
      command->add_flag("--ignore-checksums", arguments->ignore_checksums,
                        "Read a file that another program has changed on purpose");
    }
    command->footer("Example:\n  tenon ckpt " + name + " " + example);
    command->callback([arguments, run] { run(*arguments); });
    return command;
  };

  add("ls", "List the tensors and the metadata", "PATH", "model.safetensors", list);
  add("print", "Show the first values of each tensor", "PATH", "model.safetensors lm_head.weight",
      print_values)
      ->add_option("NAME", arguments->names, "The tensors to show (default: all)");
  add("verify", "Read all the data, and check it against its checksums", "PATH", "checkpoints/",
      verify);

  CLI::App* command = add("convert", "Save a checkpoint anew, by way of a device", "IN",
                          "weights.npy model.safetensors --dtype bf16", convert_file);
  command
      ->add_option("OUT", arguments->output,
                   "Sharded if it ends in .index.json, NumPy's if in .npy, and else safetensors")
      ->required();
  command->add_option("--device", arguments->device,
                      "One of `tenon devices` (default: TENON_DEVICE, else the first accelerator, "
                      "else cpu:0)");
  command->add_option("--dtype", arguments->dtype, "Cast the floating-point tensors")
      ->check(CLI::IsMember({"f16", "bf16", "f32", "f64"}));
  command->add_option("--only", arguments->names, "Take this tensor, in place of all; repeatable")
      ->allow_extra_args(false);
  command
      ->add_option("--shard-size", arguments->shard_bytes,
                   "The most data in a shard, such as 500MB or 2GiB (default: 5GB)")
      ->transform(size_of_at_least("1B"))
      ->type_name("SIZE");
}

}  // namespace tenon::cli
