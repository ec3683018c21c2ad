// Each collective has a thread, which waits for the operands, hands their copies to the group's
// backend in the program's order, and uploads the results. So the caller goes on meanwhile.
#include "runtime/collectives.hpp"

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/empty.h>
#include <c10/core/StreamGuard.h>
#include <c10/util/ScopeExit.h>
#include <torch/library.h>

#include <future>
#include <list>
#include <map>
#include <shared_mutex>
#include <tenon/trace.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>
#include <torch/csrc/distributed/c10d/Work.hpp>

#include "dispatch/fallback.hpp"
#include "dispatch/operands.hpp"
#include "runtime/errors.hpp"
#include "runtime/pinned.hpp"

namespace torch_tenon {
namespace {

auto& delivery = *new std::shared_mutex;
bool is_exiting = false;  // under it

// A place in the order of one group's collectives. One that fails before the backend has it stops
// all that follow, which the other ranks would take for it.
class Turn {
 public:
  explicit Turn(const c10::IValue& group) {
    using Group = c10::weak_intrusive_ptr<torch::CustomClassHolder>;
    static std::mutex mutex;
    static auto& last = *new std::map<Group, std::shared_future<void>>;
    const std::scoped_lock lock(mutex);
    std::erase_if(last, [](const auto& each) { return each.first.expired(); });
    earlier_ = std::exchange(last[Group(group.toObjectRef().getSlot(0).toCapsule())],
                             done_.get_future().share());
  }

  template <typename Prepare, typename Issue>
  void take(const Prepare& prepare, const Issue& issue) {
    try {
      prepare();
      if (earlier_.valid()) earlier_.get();
    } catch (...) {
      done_.set_exception(std::current_exception());
      throw;
    }
    const auto pass = c10::make_scope_exit([&] { done_.set_value(); });
    issue();
  }

 private:
  std::shared_future<void> earlier_;
  std::promise<void> done_;
};

class StagedWork final : public c10d::Work {
 public:
  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override { return future_; }
  std::vector<Tensor> result() override { return results; }
  int sourceRank() const override { return source; }

  // The future's callbacks may wait too.
  bool wait(std::chrono::milliseconds timeout) override {
    if (!future_->completed()) return Work::wait(timeout);
    future_->waitAndThrow();
    return true;
  }

  void end(const std::exception_ptr& error) {
    error ? future_->setError(error) : future_->markCompleted(results);
    finish(error);
  }

  std::vector<Tensor> results;
  int source = -1;

 private:
  c10::intrusive_ptr<c10::ivalue::Future> future_ =
      c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors());
};

// Copies use streams of their own, so they wait only for the commands that use their tensors.
void copy_aside(const Tensor& source, const Tensor& target) {
  const c10::DeviceIndex index = (source.is_cpu() ? target : source).device().index();
  const c10::StreamGuard aside(copy_stream(index, /*uploads=*/source.is_cpu()));
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  target.copy_(source, /*non_blocking=*/true);
}

// A call's arguments, with a pinned tensor in the place of each one on the device.
class Staging {
 public:
  // A message may be shorter than the tensor that receives it, which then keeps its other values.
  Staging(const c10::FunctionSchema& schema, c10::ArrayRef<c10::IValue> given)
      : receives(schema.name().starts_with("c10d::recv")) {
    for (std::size_t i = 0; i < given.size(); ++i) {
      const std::string& name = schema.arguments()[i].name();
      const bool is_read = !name.starts_with("output");
      const bool is_written = !name.starts_with("input") && schema.name() != "c10d::send";
      arguments.push_back(staged(given[i], is_read, is_written));
    }
  }

  // Throws if values that are to be sent come from bad data.
  void await_downloads() const {
    for (const Tensor& host : downloads_) {
      if (host.numel() == 0) continue;
      const tenon::Tensor bytes = pinned_bytes(host.const_data_ptr(), host.nbytes());
      if (receives) {
        bytes.write<std::byte>();
      } else {
        bytes.read<std::byte>();
      }
    }
  }

  std::vector<Tensor> upload() const {
    std::vector<Tensor> results;
    for (const auto& [host, target] : uploads_) copy_aside(host, results.emplace_back(target));
    return results;
  }

  bool receives;
  torch::jit::Stack arguments;

 private:
  c10::IValue staged(const c10::IValue& argument, bool is_read, bool is_written) {
    if (argument.isList()) {
      c10::impl::GenericList list(argument.toList().elementType());
      for (const c10::IValue& each : argument.toListRef()) {
        list.push_back(staged(each, is_read, is_written));
      }
      return list;
    }
    if (!argument.isTensor() || !argument.toTensor().is_privateuseone()) return argument;
    const Tensor& tensor = argument.toTensor();
    const c10::InferenceMode ordinary(false);
    const Tensor host = at::empty(tensor.sizes(), at::dtype(tensor.dtype()).pinned_memory(true));
    if (is_read) copy_aside(tensor, downloads_.emplace_back(host));
    if (is_written) uploads_.emplace_back(host, tensor);
    return host;
  }

  std::vector<Tensor> downloads_;
  std::vector<std::pair<Tensor, Tensor>> uploads_;
};

int rank_in(const c10::IValue& group) {
  return group.toCustomClass<c10d::ProcessGroup>()->getRank();
}

// The program waits for it later, if at all, so a thread shows how long it lasts.
void trace_barrier(c10::intrusive_ptr<c10d::Work> work, int rank) {
  std::thread([work = std::move(work), rank]() mutable {
    try {
      const tenon::trace::Collective traced("c10d::barrier", rank);
      work->getFuture()->wait();
    } catch (const c10::Error&) {  // NOLINT(bugprone-empty-catch): its backend has no futures
    }
    const std::shared_lock delivering(delivery);
    if (is_exiting) std::ignore = work.release();
    work.reset();
  }).detach();
}

class Collective final : public c10::OperatorKernel {
 public:
  Collective(const c10::OperatorHandle& op, c10::DispatchKey key)
      : backend_(op.getComputedKernelForDispatchKey(key)),
        group_(op.schema().argumentIndexWithName("process_group").value_or(0)),
        stages_(key != c10::DispatchKey::CPU &&
                op.schema().name().find("barrier") == std::string::npos) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                  torch::jit::Stack* stack) {
    const auto arguments = torch::jit::last(*stack, op.schema().arguments().size());
    if (!stages_) {
      const int rank = rank_in(arguments[group_]);
      Turn(arguments[group_]).take([] {}, [&] { backend_.callBoxed(op, keys, stack); });
      if (tenon::trace::recording() && op.schema().name() == "c10d::barrier") {
        trace_barrier(stack->back().toCustomClass<c10d::Work>(), rank);
      }
      return;
    }
    const OnDevice on(device_among(arguments));
    TORCH_CHECK(!is_captured(current_stream(-1)), op.operator_name(), " cannot be captured");
    auto call = std::make_unique<Call>(op, keys, current_device(), Staging(op.schema(), arguments),
                                       Turn(arguments[group_]), c10::make_intrusive<StagedWork>());
    torch::jit::Stack results(arguments.begin(),
                              arguments.begin() + op.schema().returns().size() - 1);
    results.emplace_back(c10::intrusive_ptr<c10d::Work>(call->work));
    std::thread(&Collective::run, this, std::move(call)).detach();
    torch::jit::drop(*stack, arguments.size());
    stack->insert(stack->end(), results.begin(), results.end());
  }

 private:
  struct Call {
    c10::OperatorHandle op;
    c10::DispatchKeySet keys;
    c10::DeviceIndex device;
    Staging staging;
    Turn turn;
    c10::intrusive_ptr<StagedWork> work;
  };

  void run(std::unique_ptr<Call> call) const {
    set_current_device(call->device);
    std::shared_lock delivering(delivery, std::defer_lock);
    std::exception_ptr error;
    try {
      torch::jit::Stack stack = call->staging.arguments;
      const int rank = rank_in(stack[group_]);
      std::optional<tenon::trace::Collective> traced;
      call->turn.take([&] { translating([&] { call->staging.await_downloads(); }); },
                      [&] {
                        traced.emplace(call->op.schema().name(), rank);
                        backend_.callBoxed(call->op, call->keys, &stack);
                      });
      const auto theirs = stack.back().toCustomClass<c10d::Work>();
      theirs->wait();
      traced.reset();
      if (call->staging.receives) call->work->source = theirs->sourceRank();
      delivering.lock();
      call->work->results = call->staging.upload();
    } catch (...) {
      error = std::current_exception();
    }
    if (!delivering) delivering.lock();
    call->work->end(error);
    // It may hold Python's objects, and a thread that drops one as the interpreter closes aborts.
    if (is_exiting) std::ignore = call.release();
    call.reset();
  }

  c10::SafeKernelFunction backend_;
  int group_;
  bool stages_;
};

}  // namespace

void register_collectives() {
  static auto& libraries = *new std::list<torch::Library>;
  const Overriding quietly;
  // The CPU's tensors share the groups, and so must take their turns too.
  for (const auto key : {c10::DispatchKey::PrivateUse1, c10::DispatchKey::CPU}) {
    auto& library = libraries.emplace_back(torch::Library::IMPL, "c10d", key, __FILE__, __LINE__);
    for (const c10::OperatorName& name : c10::Dispatcher::singleton().getAllOpNames()) {
      const auto op = c10::Dispatcher::singleton().findSchema(name);
      if (!op || !name.name.starts_with("c10d::") || !op->hasKernelForDispatchKey(key) ||
          !op->schema().argumentIndexWithName("process_group")) {
        continue;
      }
      library.impl(c10::toString(name).c_str(), torch::CppFunction::makeFromBoxedFunctor(
                                                    std::make_unique<Collective>(*op, key)));
    }
  }
}

void end_collectives() {
  const std::scoped_lock lock(delivery);
  is_exiting = true;
}

}  // namespace torch_tenon
