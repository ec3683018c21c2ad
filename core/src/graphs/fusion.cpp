// Choosing which elementwise commands become one. Each starts as a group of its own, and a group
// moves to join another if it passes nothing that it must be ordered with.
#include "graphs/fusion.hpp"

#include <algorithm>
#include <ranges>
#include <unordered_map>

#include "graphs/elementwise.hpp"
#include "operators/ops/planning.hpp"
#include "operators/tensor/lifetime.hpp"

namespace tenon::detail {
namespace {

namespace map = hal::operators::map;

const Storage* storage_of(const Recorded::Operand& operand) {
  return operand.tensor ? state_of(operand.tensor).storage : nullptr;
}

class Fuser {
 public:
  Fuser(DeviceState& device, std::uint32_t capture, std::vector<Recorded>& commands)
      : device_(device), commands_(commands) {
    for (std::size_t index = 0; index < commands.size(); ++index) {
      for (const Recorded::Operand& operand : commands[index].operands) {
        if (!operand.tensor) continue;
        Users& users = users_[storage_of(operand)];
        (operand.written ? users.writers : users.readers).push_back(index);
      }
    }
    // NOLINTNEXTLINE(*-pointer-iteration-order): each entry is settled on its own
    for (auto& [storage, users] : users_) {
      users.is_temporary = storage->capture == capture && is_unbound(*storage) &&
                           storage->references <= users.readers.size() + users.writers.size();
    }
    for (std::size_t index = 0; index < commands.size(); ++index) {
      groups_.push_back({{index}, maps_.emplace_back(as_map(commands[index]))});
      place_.push_back(index);
    }
  }

  // Drops each elementwise command whose results nothing can read.
  void drop_unread() {
    for (std::size_t index = commands_.size(); index-- > 0;) {
      const auto is_needed = [&](const Recorded::Operand& operand) {
        if (!operand.tensor || !operand.written) return false;
        const Users& users = users_.at(storage_of(operand));
        // A later writer may update the values in place.
        return !users.is_temporary || !users.readers.empty() || users.writers.back() > index;
      };
      if (!maps_[index] || std::ranges::any_of(commands_[index].operands, is_needed)) continue;
      for (const Recorded::Operand& operand : commands_[index].operands) {
        if (!operand.tensor) continue;
        Users& users = users_.at(storage_of(operand));
        std::erase(operand.written ? users.writers : users.readers, index);
      }
      maps_[index].reset();
      groups_[index] = {};
    }
  }

  // Joins each command to those that gave it its operands, which saves memory traffic.
  void join_producers() {
    for (std::size_t index = 0; index < commands_.size(); ++index) {
      if (!maps_[index]) continue;
      std::vector<std::size_t> producers;
      for (const Recorded::Operand& operand : commands_[index].operands) {
        if (!operand.tensor || !operand.read) continue;
        const std::vector<std::size_t>& writers = users_.at(storage_of(operand)).writers;
        const auto after = std::ranges::lower_bound(writers, index);
        if (after != writers.begin()) producers.push_back(*std::prev(after));
      }
      std::ranges::sort(producers, std::greater{}, [&](std::size_t each) { return place_[each]; });
      for (const std::size_t producer : producers) join(place_[producer], place_[index]);
    }
  }

  // Joins groups that follow each other, which saves launches.
  void join_neighbours() {
    for (std::size_t place = 1, before = 0; place < groups_.size(); ++place) {
      if (groups_[place].members.empty()) continue;
      join(before, place);
      before = place;
    }
  }

  std::vector<Recorded> take() {
    std::vector<Recorded> fused;
    for (const Group& group : groups_) {
      if (auto command = group.members.size() > 1 ? launch_of(group) : std::nullopt) {
        fused.push_back(std::move(*command));
        continue;
      }
      for (const std::size_t member : group.members) fused.push_back(std::move(commands_[member]));
    }
    return fused;
  }

 private:
  struct Users {
    std::vector<std::size_t> readers, writers;  // the commands, in order
    bool is_temporary = false;
  };
  struct Group {
    std::vector<std::size_t> members;  // in an order in which they may run
    std::optional<Elementwise> call;   // that does all of them
  };

  // Whether the group at `place` may pass all that lies between `earlier` and `later`.
  bool can_move(std::size_t place, std::size_t earlier, std::size_t later) const {
    const auto is_between = [&](std::size_t command) {
      return earlier < place_[command] && place_[command] < later;
    };
    for (const std::size_t member : groups_[place].members) {
      for (const Recorded::Operand& operand : commands_[member].operands) {
        if (!operand.tensor) continue;
        const Users& users = users_.at(storage_of(operand));
        if (std::ranges::any_of(users.writers, is_between) ||
            (operand.written && std::ranges::any_of(users.readers, is_between))) {
          return false;
        }
      }
    }
    return true;
  }

  std::optional<Elementwise> call_for(const std::vector<std::size_t>& members,
                                      const Shape& shape) const {
    std::vector<const Elementwise*> calls;
    for (const std::size_t member : members) calls.push_back(&*maps_[member]);
    const auto is_outside = [&, first = std::ranges::min(members)](std::size_t command) {
      return command > first && std::ranges::count(members, command) == 0;
    };
    return merged(calls, shape, [&](const Storage& storage) {
      const Users& users = users_.at(&storage);
      return !users.is_temporary || std::ranges::any_of(users.readers, is_outside) ||
             std::ranges::any_of(users.writers, is_outside);
    });
  }

  void join(std::size_t earlier, std::size_t later) {
    const std::optional<Elementwise>&first = groups_[earlier].call, &second = groups_[later].call;
    if (earlier >= later || !first || !second ||
        product(first->shape()) != product(second->shape())) {
      return;
    }
    const bool sinks = can_move(earlier, earlier, later);
    if (!sinks && !can_move(later, earlier, later)) return;
    Group both{groups_[earlier].members, std::nullopt};
    std::ranges::copy(groups_[later].members, std::back_inserter(both.members));
    both.call = call_for(both.members, first->shape());
    if (!both.call && first->shape() != second->shape()) {
      both.call = call_for(both.members, second->shape());
    }
    if (!both.call) return;
    for (const std::size_t member : both.members) place_[member] = sinks ? later : earlier;
    groups_[sinks ? earlier : later] = {};
    groups_[sinks ? later : earlier] = std::move(both);
  }

  // Nothing if the plugin does not take it as one kernel.
  std::optional<Recorded> launch_of(const Group& group) const {
    const Elementwise& call = *group.call;
    Recorded command{.kind = Recorded::Kind::launch,
                     .scalars = call.scalars,
                     .site = commands_[group.members.front()].site};
    for (const std::size_t member : group.members) {
      command.name += (command.name.empty() ? "" : "+") + commands_[member].name;
    }
    std::vector<const TensorState*> states;
    for (const Tensor& operand : call.operands) {
      const bool is_input = states.size() < map::max_inputs;
      command.operands.emplace_back(states.emplace_back(Access::pointer(operand)), is_input,
                                    !is_input);
    }
    const auto attributes = call.program.attributes();
    const Wording wording{.call = command.name};
    const Plan plan =
        Planner{device_}.plan({map::schema, states, attributes, call.scalars, &wording});
    if (plan.route != Plan::Route::native || plan.workspace_bytes != 0) return std::nullopt;
    command.kernel = plan.kernel;
    return command;
  }

  DeviceState& device_;
  std::vector<Recorded>& commands_;
  std::vector<std::optional<Elementwise>> maps_;  // of each command
  std::vector<std::size_t> place_;                // of each command's group
  std::vector<Group> groups_;                     // in the order in which they will run
  std::unordered_map<const Storage*, Users> users_;
};

}  // namespace

std::vector<Recorded> fuse(DeviceState& device, std::uint32_t capture,
                           std::vector<Recorded> commands) {
  Fuser fuser(device, capture, commands);
  fuser.drop_unread();
  fuser.join_producers();
  fuser.join_neighbours();
  return fuser.take();
}

}  // namespace tenon::detail
