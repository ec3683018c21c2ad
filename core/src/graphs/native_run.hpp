// A run of commands as one graph of the plugin's.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "operators/commands/recorder.hpp"

namespace tenon::detail {

// Whether the plugin's graph table can be given the command. Copies of pinned memory are left out,
// so that the host waits for the copy alone.
bool is_native(const Recorded& command);

class NativeRun final : public Command {
 public:
  enum class Role : std::uint8_t {
    lasting,
    temporary,  // in the arena, and needed by commands outside the run too
    local,      // in the arena, and needed by no other command
  };
  using Roles = std::function<Role(const Storage&)>;

  // `commands` outlive the result, and their storages stay bound meanwhile. Gives null if the
  // plugin declines, with its error in `no_room` if it lacks room rather than the means.
  static std::unique_ptr<NativeRun> build(const Stream& stream, std::span<const Recorded> commands,
                                          const Roles& roles, const Tensor& arena,
                                          std::string& no_room);

  tenon_status issue(const Issue& issue) const override;
  void record(Recorder& recorder) const override;
  hooks::Work describe(Tick newest) const override;
  std::vector<Footprint> footprints() const override;

 private:
  NativeRun(std::span<const Recorded> commands, const Roles& roles, const Tensor& arena);

  std::span<const Recorded> commands_;
  mutable hooks::Name nodes_{};  // under the device's lock
  Tensor arena_;
  std::vector<const TensorState*> views_;  // of the uses
  std::vector<Use> uses_;
  std::vector<Use> step_uses_;
  std::vector<Step> steps_;
  std::vector<CheckSite> checks_;
  tenon_graph* handle_ = nullptr;
  std::optional<PluginObject> graph_;
};

}  // namespace tenon::detail
