// tenon-conform: checks a plugin against the contract in the ABI headers.
#include <gtest/gtest.h>

#include <charconv>
#include <cstdio>
#include <set>
#include <sstream>
#include <string_view>

#include "tool/settings.hpp"
#include "tool/supervisor.hpp"

namespace tenon::conform {
namespace {

constexpr const char* help = R"(Checks a Tenon plugin against the contract of the plugin ABI.

Usage: tenon-conform PLUGIN.so [OPTION...]

  --options K=V,...         open the device with these options
  --index N                 check device N of the plugin (default 0)
  --small                   leave out large sizes, for slow simulators
  --one-form                try each case in one mix of layouts and dtypes, not in all
  --expect NAME,...         fail if a call of one of these operators is declined; a NAME
                            may be "general" or "all", "matmul@1" is one version, and
                            "fold-f64" exempts the calls with that dtype
  --lowerings               run each call as its lowering, and not by its own kernel
  --seed N                  other data, layouts and programs for the cases (default 0)
  --runtime-only            leave out all that depends on a kernel's results
  --losing-options K=V,...  options that make the device fail within 1,000 copies;
                            with them, the loss of a device is checked too
  --timeout SECONDS         when a check counts as hung (default 300)
  --verbose                 show the plugin's log, and each check's time
  --filter PATTERN[:...]    run only the checks that match; * stands for any text
  --list                    list the checks, and run none
  --help, --version

Example: tenon-conform libtenon_acme.so --filter 'Operator.matmul*'

Exits with 0 if no check failed, 1 if one did, and 2 on wrong usage.
)";

struct UsageError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

std::vector<std::string> parse_options(const std::string& text) {
  std::vector<std::string> options;
  std::istringstream list(text);
  for (std::string option; std::getline(list, option, ',');) {
    if (option.find('=') == std::string::npos) {
      throw UsageError("the option '" + option + "' is not of the form KEY=VALUE");
    }
    options.push_back(option);
  }
  return options;
}

std::vector<Expectation> parse_expectations(const std::string& text) {
  std::vector<Expectation> expected;
  std::istringstream list(text + ",");
  try {
    for (std::string entry; std::getline(list, entry, ',');) expected.emplace_back(entry);
  } catch (const std::invalid_argument& error) {
    throw UsageError(std::string("--expect: ") + error.what());
  }
  return expected;
}

std::uint32_t parse_number(const std::string& flag, const std::string& text, std::uint32_t least) {
  constexpr std::uint32_t most = 1'000'000;
  std::uint32_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc{} || *end != '\0' || number < least || number > most) {
    throw UsageError(flag + " needs a number from " + std::to_string(least) + " to " +
                     std::to_string(most) + ", not '" + text + "'");
  }
  return number;
}

void parse(int count, char** words) {
  std::set<std::string> given;
  for (int i = 1; i < count; ++i) {
    const std::string word = words[i];
    const std::string flag = word.substr(0, word.find('='));
    const auto value = [&]() -> std::string {
      if (!given.insert(flag).second) throw UsageError(flag + " is given twice");
      if (flag != word) return word.substr(flag.size() + 1);
      if (++i == count) throw UsageError(flag + " needs a value");
      return words[i];
    };
    if (flag == "--options") {
      settings.options = parse_options(value());
    } else if (flag == "--losing-options") {
      settings.losing_options = parse_options(value());
    } else if (flag == "--expect") {
      settings.expected = parse_expectations(value());
    } else if (word == "--lowerings") {
      settings.lowerings = true;
    } else if (flag == "--index") {
      settings.device = parse_number(flag, value(), 0);
    } else if (flag == "--seed") {
      settings.seed = parse_number(flag, value(), 0);
    } else if (flag == "--timeout") {
      settings.timeout_seconds = parse_number(flag, value(), 1);
    } else if (flag == "--filter") {
      testing::GTEST_FLAG(filter) = value();
    } else if (word == "--list") {
      testing::GTEST_FLAG(list_tests) = true;
    } else if (word == "--small") {
      settings.small = true;
    } else if (word == "--one-form") {
      settings.one_form = true;
    } else if (word == "--runtime-only") {
      settings.runtime_only = true;
    } else if (word == "--verbose") {
      settings.verbose = true;
    } else if (word.starts_with('-')) {
      throw UsageError("unknown flag " + word);
    } else if (settings.plugin.empty()) {
      settings.plugin = word;
    } else {
      throw UsageError("one plugin at a time: '" + settings.plugin + "' or '" + word + "'");
    }
  }
}

int run(int count, char** words) {
  for (int i = 1; i < count; ++i) {
    const std::string_view word = words[i];
    if (word == "--help" || word == "-h") return std::fputs(help, stdout) < 0 ? 1 : 0;
    if (word == "--version") return std::puts("tenon-conform " TENON_VERSION) < 0 ? 1 : 0;
  }
  int name_alone = 1;
  testing::InitGoogleTest(&name_alone, words);
  parse(count, words);
  if (testing::GTEST_FLAG(list_tests)) return RUN_ALL_TESTS();
  if (settings.plugin.empty()) throw UsageError("name the plugin to check");
  if (settings.runtime_only && (settings.lowerings || !settings.expected.empty())) {
    throw UsageError(
        "--runtime-only checks no operator, so it cannot go with --expect or --lowerings");
  }
  return supervise();
}

}  // namespace
}  // namespace tenon::conform

int main(int count, char** words) {
  try {
    const int status = tenon::conform::run(count, words);
    if (std::fflush(stdout) == 0 && std::ferror(stdout) == 0) return status;
    throw std::runtime_error("cannot write the output");
  } catch (const tenon::conform::UsageError& error) {
    std::fprintf(stderr, "tenon-conform: %s\nTry tenon-conform --help.\n", error.what());
    return 2;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "tenon-conform: %s\n", error.what());
    return 1;
  }
}
