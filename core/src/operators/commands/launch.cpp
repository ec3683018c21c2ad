#include "operators/commands/launch.hpp"

#include <algorithm>

#include "operators/commands/description.hpp"

namespace tenon::detail {

tenon_status Launch::issue(const Issue& issue) const {
  frame_.launch.correlation = issue.correlation;
  frame_.launch.flags = issue.flags;
  if (!checks.empty()) {
    frame_.launch.bad_data = issue.bad_data;
    frame_.launch.bad_data_offset = issue.bad_data_offset;
  }
  return issue.driver.kernels->launch(issue.stream, kernel_->handle, &frame_.launch);
}

void Launch::record(Recorder& recorder) const {
  const tenon_launch& launch = frame_.launch;
  std::array<const TensorState*, hal::max_operands + 1> tensors{};
  *std::ranges::copy(operands_, tensors.begin()).out = workspace_;
  if (recorder.has({Recorded::Kind::launch,
                    name,
                    {tensors.data(), operands_.size() + (workspace_ != nullptr ? 1 : 0)},
                    {launch.scalars, launch.scalar_count},
                    kernel_.get(),
                    checks.empty() ? nullptr : checks.data()})) {
    return;
  }
  Recorded command{.kind = Recorded::Kind::launch,
                   .name = std::string(name),
                   .scalars = {launch.scalars, launch.scalars + launch.scalar_count},
                   .kernel = kernel_,
                   .has_workspace = workspace_ != nullptr};
  command.operands.reserve(operands_.size() + 1);
  for (std::size_t i = 0; i < operands_.size(); ++i) {
    command.operands.emplace_back(operands_[i], reads(i), writes(i));
  }
  if (workspace_ != nullptr) command.operands.emplace_back(workspace_, false, true);
  if (!checks.empty()) command.check = checks.front();
  recorder.add(std::move(command));
}

hooks::Work Launch::describe(Tick newest) const {
  return describe_launch(*kernel_, operands_, {frame_.launch.scalars, frame_.launch.scalar_count},
                         newest);
}

std::vector<Footprint> Launch::footprints() const {
  std::vector<Footprint> all;
  for (std::size_t i = 0; i < operands_.size(); ++i) {
    if (operands_[i] != nullptr && operands_[i]->count != 0) {
      all.push_back(footprint_of(*operands_[i], writes(i)));
    }
  }
  if (workspace_ != nullptr) all.push_back(footprint_of(*workspace_, true));
  return all;
}

}  // namespace tenon::detail
