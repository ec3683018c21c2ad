#include <CLI/CLI.hpp>
#include <cstring>
#include <filesystem>
#include <iostream>
#include <optional>
#include <sstream>

#include "cli/size_flag.hpp"
#include "file/private_file.hpp"
#include "record.hpp"
#include "render/render.hpp"
#include "tell.hpp"
#include "tenon/error.hpp"
#include "tenon/hal/descriptor.hpp"
#include "tenon/progress_line.hpp"
#include "text.hpp"

namespace tenon::profiler {
namespace {

void show(const std::string& result) {
  if (!(std::cout << result << std::flush))
    throw Error(ErrorCode::io, std::string("cannot write the output: ") + std::strerror(errno));
}

Report report_on(const std::string& path, std::optional<std::size_t> step = {}) {
  Report report;
  {
    ProgressLine progress("tenon-prof:");
    std::error_code unknown;
    const auto size = static_cast<double>(std::filesystem::file_size(path, unknown));
    const Trace trace = read_trace(path, [&](std::uint64_t done) {
      progress.show("reading, " + (unknown ? bytes_text(static_cast<double>(done))
                                           : percent_text(static_cast<double>(done) / size)));
    });
    if (trace.event_count() == 0 && trace.dropped == 0) {
      throw Error(
          ErrorCode::bad_data,
          path + (trace.complete
                      ? " holds no events: the program never used Tenon while it was recorded"
                      : " is cut off before its first event"));
    }
    if (trace.event_count() > 1'000'000)
      progress.show("analysing " + counted(trace.event_count(), "event"));
    report = analyse(trace, step);
  }
  for (const std::string& warning : report.warnings) tell("warning: " + path + ": " + warning);
  return report;
}

int report(const std::string& path, bool json, const std::string& html,
           std::optional<std::size_t> step) {
  std::error_code absent;
  if (std::filesystem::equivalent(path, html, absent))
    throw Error(ErrorCode::invalid_argument, "--html would overwrite the trace " + path);
  const Report result = report_on(path, step);
  if (!html.empty()) {
    PrivateFile page(html);
    page.write(to_html(result));
    page.close();
  }
  show(json ? to_json(result) : to_terminal(result));
  if (!html.empty()) tell("wrote " + html);
  return 0;
}

std::string ending_of(const Report& report) {
  if (!report.complete) return "was cut off";
  return report.exit_status ? "ended with status " + std::to_string(*report.exit_status)
                            : "ended before its program";
}

int diff(const std::string& first, const std::string& second, bool json,
         std::optional<double> limit) {
  const Report before = report_on(first);
  const Report after = report_on(second);
  const Comparison comparison = compare(before, after);
  show(json ? to_json(comparison) : to_terminal(comparison));
  if (!limit) return 0;
  if (!before.complete || !after.complete ||
      before.exit_status.value_or(0) != after.exit_status.value_or(0)) {
    tell(first + " " + ending_of(before) + ", and " + second + " " + ending_of(after) +
         "; --fail-above passes only whole traces with the same exit status");
    return 1;
  }
  if (!comparison.by_step && (before.capped || after.capped)) {
    tell((before.capped ? first : second) +
         " reached its --max-size, and --fail-above has no steps to compare; raise the size");
    return 1;
  }
  const std::vector<const Change*> slower = comparison.slower_than(*limit);
  for (const Change* change : slower) {
    tell("'" + change->name + "'" + (change->shapes.empty() ? "" : " on " + change->shapes) +
         " is " + percent_text(change->growth()) + " slower in " + second +
         ", above the limit of " + percent_text(*limit / 100));
  }
  return slower.empty() ? 0 : 1;
}

// Unlike CLI11's own range, it refuses "nan".
CLI::Validator not_negative() {
  const auto check = [](const std::string& text) {
    return !text.empty() && std::strtod(text.c_str(), nullptr) >= 0
               ? ""
               : "'" + text + "' is not a number of 0 or more";
  };
  return {check, ""};
}

void add_record_options(CLI::App& command, RecordRequest& request) {
  const auto size = tenon::cli::size_of_at_least("16KiB");
  command.add_option("-o,--out", request.output, "The trace to write")
      ->type_name("TRACE")
      ->capture_default_str();
  command.add_option("--delay", request.delay, "Start recording this long after the program")
      ->type_name("SECONDS")
      ->check(not_negative());
  command
      .add_option("--duration", request.duration,
                  "Stop recording after this long; the program goes on")
      ->type_name("SECONDS")
      ->check(not_negative());
  command
      .add_option("--max-size", request.options.max_bytes,
                  "Drop and count events past this size of file (default 1GiB, at most 64GiB)")
      ->type_name("SIZE")
      ->transform(size);
  command
      .add_option("--buffer", request.options.buffer_bytes,
                  "Shared memory for each thread and device (default 12MiB)")
      ->type_name("SIZE")
      ->transform(size);
  command
      .add_option("--device-option", request.options.device_options,
                  "Passed to each plugin's profiler; may be repeated")
      ->type_name("KEY=VALUE")
      ->allow_extra_args(false)
      ->check([](const std::string& text) {
        return text.find('=') == std::string::npos ? "expected KEY=VALUE" : "";
      });
  command.add_option("command", request.command, "The program and its arguments, after --")
      ->type_name("")
      ->required();
  command.positionals_at_end();
}

int run(int argc, char** argv) {
  CLI::App app("Records a Tenon program, and says what is slow, why, and what to change.",
               "tenon-prof");
  app.set_version_flag("--version", "tenon-prof " TENON_VERSION);
  app.footer(
      "Example:\n  tenon-prof record -o run.pftrace -- tenon-train --text book.txt\n  tenon-prof "
      "report run.pftrace --html run.html\n  tenon-prof diff old.pftrace run.pftrace --fail-above "
      "10");
  app.require_subcommand(1);

  RecordRequest request;
  CLI::App* recording = app.add_subcommand(
      "record", "Run a program and write its trace; exits with the program's status");
  add_record_options(*recording, request);

  std::string first;
  std::string second;
  std::string html;
  bool json = false;
  CLI::App* reporting =
      app.add_subcommand("report", "Show a trace's findings, and where its time and memory went");
  reporting->add_option("trace", first, "A file from `tenon-prof record`")
      ->type_name("")
      ->required();
  reporting->add_flag("--json", json, "Print JSON in place of tables");
  reporting->add_option("--html", html, "Also write a page that works offline")->type_name("FILE");
  std::optional<std::size_t> step;
  reporting->add_option("--step", step, "The step that the page's timeline opens with, from 1")
      ->type_name("N")
      ->check(not_negative())
      ->needs("--html");

  std::optional<double> limit;
  CLI::App* comparing =
      app.add_subcommand("diff", "Compare two traces by step, operator and shape");
  comparing->add_option("A", first, "The earlier trace")->type_name("")->required();
  comparing->add_option("B", second, "The later trace")->type_name("")->required();
  comparing->add_flag("--json", json, "Print JSON in place of tables");
  comparing
      ->add_option("--fail-above", limit,
                   "Exit 1 if B's median step or a major operator is slower by more, or if the "
                   "runs cannot be compared")
      ->type_name("PERCENT")
      ->check(not_negative());

  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    std::ostringstream help;
    const int status = app.exit(error, help);
    show(help.str());
    return status == 0 ? 0 : 2;
  }
  if (*recording) return record(request);
  return *reporting ? report(first, json, html, step) : diff(first, second, json, limit);
}

}  // namespace
}  // namespace tenon::profiler

int main(int argc, char** argv) {
  tenon::hal::reserve_standard_descriptors();
  try {
    return tenon::profiler::run(argc, argv);
  } catch (const std::bad_alloc&) {
    tenon::profiler::tell("out of memory; --duration and --max-size record a smaller trace");
    return 1;
  } catch (const std::exception& error) {
    tenon::profiler::tell(error.what());
    return 1;
  }
}
