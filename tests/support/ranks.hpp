// Ranks that are threads of this process, for testing collectives without MPI.
#pragma once

#include <barrier>
#include <cstring>
#include <thread>

#include "support/support.hpp"
#include "tenon/communicator.hpp"

namespace tenon::testing {

class ThreadRanks {
 public:
  explicit ThreadRanks(int size) : barrier_(size), posted_(size) {}

  // Calls `body` on each rank's thread, and waits for them all.
  void run(const std::function<void(const Communicator&)>& body) {
    std::vector<std::jthread> threads;
    for (int rank = 0; rank < std::ssize(posted_); ++rank) {
      threads.emplace_back([&, rank] { body(communicator(rank)); });
    }
  }

 private:
  using Bytes = std::span<std::byte>;

  // Posts this rank's bytes, and calls `read` while every rank's are there.
  void meet(int rank, Bytes bytes, const std::function<void()>& read) {
    posted_[rank].assign(bytes.begin(), bytes.end());
    barrier_.arrive_and_wait();
    read();
    barrier_.arrive_and_wait();
  }

  template <typename T>
  void reduce(Bytes bytes, ReduceOp op) const {
    for (std::size_t at = 0; at < bytes.size(); at += sizeof(T)) {
      T total{};
      for (const std::vector<std::byte>& part : posted_) {
        T value{};
        std::memcpy(&value, &part[at], sizeof(T));
        const bool replaces = op == ReduceOp::max ? value > total : value < total;
        if (op == ReduceOp::sum) {
          total += value;
        } else if (replaces || &part == posted_.data()) {
          total = value;
        }
      }
      std::memcpy(&bytes[at], &total, sizeof(T));
    }
  }

  Communicator communicator(int rank) {
    Transport transport(rank, static_cast<int>(posted_.size()), rank);
    transport.on_all_reduce([this, rank](Bytes bytes, DType dtype, ReduceOp op) {
      meet(rank, bytes, [&] {
        if (dtype == DType::f32) reduce<float>(bytes, op);
        if (dtype == DType::f64) reduce<double>(bytes, op);
        if (dtype == DType::i32) reduce<std::int32_t>(bytes, op);
        if (dtype == DType::i64) reduce<std::int64_t>(bytes, op);
      });
    });
    transport.on_all_gather([this, rank](Bytes bytes) {
      const std::size_t part = bytes.size() / posted_.size();
      meet(rank, bytes.subspan(rank * part, part), [&] {
        auto next = bytes.begin();
        for (const auto& posted : posted_) next = std::copy(posted.begin(), posted.end(), next);
      });
    });
    transport.on_broadcast([this, rank](Bytes bytes, int root) {
      meet(rank, bytes, [&] { std::memcpy(bytes.data(), posted_[root].data(), bytes.size()); });
    });
    return Communicator(transport);
  }

  std::barrier<> barrier_;
  std::vector<std::vector<std::byte>> posted_;
};

}  // namespace tenon::testing
