// An operator being prepared: its signature, and the variants of kernels that are made for it.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "gpu_kernels/compiler.hpp"
#include "tensor.hpp"

namespace tenon::gpu {

// All that a kernel's text depends on. Extents, strides and scalars are never among it.
struct Variant {
  std::string_view file;  // in kernels/, without ".cl"
  // The dtype of each of its tensors, by name; 0 for an absent one.
  std::vector<std::pair<std::string, tenon_dtype>> tensors;
  std::vector<std::pair<std::string, i64>> constants{};
  tenon_dtype value = TENON_F32;  // the type that it computes in
  int axes = 4;
  int width = 0;  // of a chunk; by default 8 with a tensor of under 32 bits, and else 4
  int group = group_size;
  int resident_groups = 0;  // that CUDA is to leave registers for; 0 lets it choose
  int scratch_words = group_size;
  bool has_long_indices = false;  // even where the operands are small
  std::string macros{};
};

// A compiled variant, and how its arguments are laid out.
struct Prepared {
  const Kernel* kernel = nullptr;
  int axes = 0;
  int width = 0;
  int index_bytes = 0;
  int group = 0;
};

class Preparation {
 public:
  Preparation(const tenon_signature& signature, const hal::Schema& schema, Compiler& compiler);

  const hal::Schema& schema() const { return schema_; }
  Compiler& compiler() const { return compiler_; }
  // 0 for an operand that is absent, or that this version lacks.
  tenon_dtype dtype(std::size_t operand) const;
  // The dtypes of all operands, under their names.
  std::vector<std::pair<std::string, tenon_dtype>> tensors() const;
  // Likewise 0 for an attribute that this version lacks.
  i64 attribute(std::size_t index) const;
  std::span<const i64> attributes() const { return attributes_; }

  std::size_t rank() const { return rank_; }
  bool is_contiguous() const { return contiguous_; }
  // Variants are made for only two ranks.
  int axes() const { return rank_ <= 4 ? 4 : static_cast<int>(hal::max_rank); }
  // A dtype that can index any of the operands.
  tenon_dtype index_dtype() const { return small_ ? TENON_U32 : TENON_U64; }

  Prepared compile(const Variant& variant) const;

 private:
  const tenon_signature& signature_;
  const hal::Schema& schema_;
  Compiler& compiler_;
  std::vector<i64> attributes_;
  std::size_t rank_ = 0;
  bool contiguous_ = true;
  bool small_ = true;
};

// The unsigned dtype of the same size. Kernels that only move bits share a variant by it.
tenon_dtype bits_of(tenon_dtype dtype);

}  // namespace tenon::gpu
