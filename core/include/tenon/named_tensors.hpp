// Tensors by name, as checkpoints hold them.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "tenon/tensor.hpp"

namespace tenon {

namespace detail {
struct KnownNames;
}

// A std::map in which a mistyped name is an error that names the nearest ones. An operator takes an
// empty Tensor for an absent operand, so reading must never make one up.
class TENON_API NamedTensors : public std::map<std::string, Tensor> {
  using Map = std::map<std::string, Tensor>;

 public:
  // What `tensors[name]` gives: a handle to that tensor, which also takes `tensors[name] = value`.
  // If there is none of that name, it tests as false, and any other use of it throws.
  class TENON_API Entry : public Tensor {
   public:
    Entry(const Entry&) = default;
    explicit operator bool() const noexcept;
    // They act as on a reference into the map.
    // NOLINTBEGIN(*-unconventional-assign-operator, *-unhandled-self-assignment)
    Tensor& operator=(const Tensor& value) &&;
    Tensor& operator=(const Entry& value) && { return std::move(*this) = Tensor(value); }
    // A variable that was declared with `auto` is a handle like any other.
    Tensor& operator=(const Tensor& value) & { return Tensor::operator=(value); }
    Tensor& operator=(const Entry& value) & { return Tensor::operator=(value); }
    // NOLINTEND(*-unconventional-assign-operator, *-unhandled-self-assignment)

   private:
    friend class NamedTensors;
    Entry(Tensor found, NamedTensors& tensors, std::string name)
        : Tensor(std::move(found)), tensors_(&tensors), name_(std::move(name)) {}

    NamedTensors* tensors_;
    std::string name_;
  };

  using Map::Map;
  NamedTensors() = default;
  NamedTensors(Map tensors) noexcept : Map(std::move(tensors)) {}
  NamedTensors(const NamedTensors& other) : Map(other) {}
  NamedTensors(NamedTensors&& other) noexcept { *this = std::move(other); }
  NamedTensors& operator=(const NamedTensors& other) { return *this = NamedTensors(other); }
  NamedTensors& operator=(NamedTensors&& other) noexcept;
  ~NamedTensors();
  void swap(NamedTensors& other) noexcept { std::swap(*this, other); }

  Entry operator[](const std::string& name);
  // These throw ErrorCode::not_found at once.
  const Tensor& operator[](const std::string& name) const { return at(name); }
  const Tensor& at(const std::string& name) const;
  Tensor& at(const std::string& name);

 private:
  void leave() noexcept;

  std::shared_ptr<detail::KnownNames> names_;  // for the errors of entries that were not there
};

}  // namespace tenon
