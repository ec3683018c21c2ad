// The command line of an example program. CLI11 is slow to compile: include this in one file.
#pragma once

#include <CLI/CLI.hpp>
#include <charconv>
#include <cstdint>
#include <cstdio>
#include <functional>
#include <iostream>
#include <sstream>

#include "common/flags.hpp"
#include "common/text.hpp"
#include "tenon/runtime.hpp"

namespace tenon::examples {

// Accepts the numbers from `least` to `most`, and never NaN.
inline CLI::Validator between(double least, double most) {
  const auto check = [=](const std::string& text) {
    double value = 0;
    if (std::istringstream(text) >> value && value >= least && value <= most) return std::string();
    std::ostringstream problem;
    problem.precision(10);
    problem << text << " is not a number from " << least << " to " << most;
    return problem.str();
  };
  return {check, ""};
}

// A transform for integer flags. CLI11 alone reads 010 as 8, and any larger number as the largest.
inline CLI::Validator whole_number(std::int64_t least = INT64_MIN, std::int64_t most = INT64_MAX) {
  const auto transform = [=](std::string& text) {
    std::int64_t value = 0;
    const char* const end = text.data() + text.size();
    const auto [stop, error] = std::from_chars(text.data(), end, value);
    if (error != std::errc{} || stop != end || value < least || value > most) {
      return text + " is not a whole number from " + std::to_string(least) + " to " +
             std::to_string(most);
    }
    text = std::to_string(value);
    return std::string();
  };
  return {transform, ""};
}

// An unset shell variable must not stand for the current folder.
inline CLI::Validator not_empty() {
  return {[](const std::string& path) { return path.empty() ? "the path is empty" : ""; }, ""};
}

// `command` is the program or one of its subcommands.
inline void add_common_flags(CLI::App& command, CommonFlags& flags) {
  command
      .add_option("--device", flags.device,
                  "One of `tenon devices` (default: TENON_DEVICE, else auto)")
      ->type_name("D");
  command.add_flag("--no-graphs", flags.no_graphs, "Launch operators one by one");
  command.add_flag("--json", flags.json, "Print the results and statistics as one JSON object");
}

// For a command that reads the user's text files.
inline void add_encoding_flag(CLI::App& command, CommonFlags& flags) {
  command
      .add_option("--encoding", flags.encoding,
                  "Of text files that have no byte-order mark (default: UTF-8)")
      ->check([](const std::string& name) {
        return is_encoding(name) ? ""
                                 : name + " is not an encoding such as windows-1251 or UTF-16LE";
      })
      ->type_name("E");
}

// Adds --version, parses, and calls `body`. Gives main's result: what `body` returns, 1 if it
// throws or the output cannot be written, or 2 for wrong usage.
inline int run_main(CLI::App& app, int argc, char** argv, const std::function<int()>& body) {
  const std::string name = app.get_name();
  app.set_version_flag("--version", name + " " + std::string(version()));
  try {
    app.parse(argc, argv);
    const int status = body();
    if (std::fflush(stdout) == 0 && std::ferror(stdout) == 0) return status;
    std::perror((name + ": cannot write the output").c_str());
  } catch (const CLI::ParseError& error) {
    std::ostringstream message;
    const int status = app.exit(error, std::cout, message);
    std::fputs(printable(message.str()).c_str(), stderr);
    return status == 0 ? 0 : 2;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s: %s\n", name.c_str(), printable(error.what()).c_str());
  }
  return 1;
}

}  // namespace tenon::examples
