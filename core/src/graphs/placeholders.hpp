// Storages of a recording that have no memory of their own: each replay lends them its tensors'.
//
// A plugin's graph names fixed addresses. So it gets only the commands whose placeholders have
// settled, which means that they have been lent the same memory for some time.
#pragma once

#include <span>
#include <unordered_map>
#include <vector>

#include "operators/commands/recorder.hpp"

namespace tenon::detail {

class Placeholders {
 public:
  // While it lives, the placeholders lie in the tensors' memory.
  class Loan {
   public:
    Loan(Placeholders& placeholders, const Stream& stream, std::span<const Tensor> tensors);
    Loan(const Loan&) = delete;
    Loan& operator=(const Loan&) = delete;
    ~Loan();

    // Once the commands have been queued.
    void finish(const Stream& stream) const;

   private:
    void end() noexcept;

    Placeholders& placeholders_;
    std::span<const Tensor> given_;
    std::vector<Tensor> lent_;  // the same, or a copy that is aligned as the kernels need
  };

  Placeholders() = default;
  // Throws unless each tensor is all of a storage that was made in that capture.
  Placeholders(std::uint32_t capture, std::span<const Tensor> tensors,
               std::span<const Recorded> commands);

  bool empty() const { return all_.empty(); }
  bool contains(const Storage& storage) const { return numbers_.contains(&storage); }

  // Whether a plugin's graph may be built or launched now: all that have settled are at home.
  bool can_be_named() const { return empty() || (is_lent_ && are_home_ && loans_ > 1); }
  // Whether a plugin's graph that is built now may have the command.
  bool have_settled_for(const Recorded& command) const;
  // Call it during each loan. If it gives true, the plugin's graphs must be built again.
  bool settle();

 private:
  struct Address {
    std::uint64_t slab = 0;  // 0 if it is not known
    std::uint64_t offset = 0;
    bool operator==(const Address&) const = default;
  };
  struct Placeholder {
    Tensor tensor;
    bool used = false;
    bool written = false;
    Address last;
    std::uint64_t stays = 0;  // the loans in a row that it has been there
    Address home;             // if it has settled
  };

  // Bytes that the commands use, of a storage that is no placeholder.
  struct Own {
    Span span;
    bool written;
  };

  static Address address_of(const TensorState& tensor);
  void check(const Stream& stream, std::span<const Tensor> tensors) const;

  std::vector<Placeholder> all_;
  std::unordered_map<const Storage*, std::size_t> numbers_;
  std::unordered_multimap<std::uintptr_t, Own> own_;  // by `Place::memory`
  std::uint64_t loans_ = 0;
  bool is_lent_ = false;
  bool are_home_ = true;
};

}  // namespace tenon::detail
