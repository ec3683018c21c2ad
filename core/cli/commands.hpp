// The subcommands of `tenon`. Each runs as its callback, and throws if it fails.
#pragma once

#include <CLI/CLI.hpp>

namespace tenon::cli {

void add_device_commands(CLI::App& app);
void add_ckpt_commands(CLI::App& app);

}  // namespace tenon::cli
