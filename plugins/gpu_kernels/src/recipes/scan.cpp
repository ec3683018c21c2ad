// `scan`: how its lines are shared out among threads.
#include <algorithm>

#include "recipes.hpp"

namespace tenon::gpu {

Recipe prepare_scan(const Preparation& call) {
  const Prepared kernel =
      call.compile({.file = "scan",
                    .tensors = call.tensors(),
                    .constants = {{"KIND", call.attribute(1)}},
                    .value = hal::operators::accumulator(call.dtype(0), call.dtype(1)),
                    .axes = call.axes()});
  return {[kernel, axis = static_cast<std::size_t>(call.attribute(0))](Plan& plan) {
            constexpr i64 least_rounds = 4;  // in a part, since parts cost a second reading
            constexpr i64 most_parts = 32;   // for each member, which reads the earlier states
            constexpr i64 many_lines = 512;  // then neighbouring threads can take neighbouring ones
            auto tensors = plan.tensors<3>();
            line_up(tensors, axis);
            const auto& [x, out, index] = tensors;
            const i64 count = x.shape[0], lines = x.count() / count;
            const i64 team = lines >= many_lines && is_closer(x.strides[1], x.strides[0])
                                 ? 1
                                 : power_of_two(ceil_div(count, kernel.width), group_size);
            const i64 round = team * kernel.width;
            const i64 wanted = std::min({enough_threads / (lines * team),
                                         count / (round * least_rounds), most_parts * team});
            const i64 part_size = ceil_div(count, std::max<i64>(wanted, 1) * round) * round;
            const i64 parts = ceil_div(count, part_size);
            const Tensor states = parts > 1 ? plan.scratch({parts, lines, 3}, TENON_U64) : Tensor{};
            plan.loops(part_size / round * (1 + sharing_steps(team)));
            for (const bool writes : {false, true}) {
              plan.run(kernel, writes || parts > 1 ? parts * lines * team : 0, x, out, index,
                       states, x.shape, lines, team, parts, part_size, writes);
            }
          },
          with_workspace};
}

}  // namespace tenon::gpu
