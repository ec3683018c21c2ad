#include <iostream>

#include "commands.hpp"
#include "tenon/runtime.hpp"

int main(int argc, char** argv) {
  CLI::App app{"Shows Tenon's devices and operators, and works with checkpoints.", "tenon"};
  app.set_version_flag("--version", "tenon " + std::string(tenon::version()));
  app.footer("Example:\n  tenon devices\n  tenon ops cpu:0");
  app.require_subcommand(1);
  tenon::cli::add_device_commands(app);
  tenon::cli::add_ckpt_commands(app);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  } catch (const std::exception& error) {
    std::cerr << "tenon: " << error.what() << '\n';
    return 1;
  }
  if (std::cout.flush()) return 0;
  std::cerr << "tenon: cannot write to standard output\n";
  return 1;
}
