#include "collator.hpp"

#include <algorithm>
#include <array>

namespace tenon::speech {
namespace {

constexpr std::array part_names{"inputs", "early_frames", "frames", "labels", "label_lengths"};

// Gives zeroed memory for the batch's next part.
using AddPart = std::function<void*(BatchPart, const Shape&, DType)>;

// The batch is at least `length` long and `width` wide.
void fill_batch(const Collator& collator, std::span<const Example> examples, std::int64_t rows,
                std::int64_t length, std::int64_t width, const AddPart& add) {
  for (const Example& example : examples) {
    length = std::max(length, std::ssize(example.inputs) / collator.input_width);
    width = std::max(width, std::ssize(collator.stripped(example.labels)));
  }
  length = collator.input_buckets.fit(length);
  width = collator.label_buckets.fit(width);
  const auto add_integers = [&](BatchPart part, const Shape& shape) {
    return static_cast<std::int32_t*>(add(part, shape, DType::i32));
  };
  auto* const inputs =
      static_cast<float*>(add(inputs_part, {rows, length, collator.input_width}, DType::f32));
  std::int32_t* const early_frames = add_integers(early_frames_part, {rows});
  std::int32_t* const frames = add_integers(frames_part, {rows});
  std::int32_t* const labels = add_integers(labels_part, {rows, width});
  std::int32_t* const label_lengths = add_integers(label_lengths_part, {rows});
  std::fill_n(labels, rows * width, ignored_label);
  for (std::int64_t row = 0; const Example& example : examples) {
    const std::span<const std::int32_t> own = collator.stripped(example.labels);
    std::copy(example.inputs.begin(), example.inputs.end(),
              inputs + row * length * collator.input_width);
    std::copy(own.begin(), own.end(), labels + row * width);
    early_frames[row] = example.early_frames;
    frames[row] = example.frames;
    label_lengths[row++] = static_cast<std::int32_t>(own.size());
  }
}

AddPart add_pinned(const Device& device, Tensors& parts) {
  return [&](BatchPart, const Shape& shape, DType dtype) {
    const auto bytes = parts.emplace_back(empty_pinned(device, shape, dtype)).write<std::byte>();
    std::fill_n(reinterpret_cast<char*>(bytes.data()), bytes.size(), char{0});
    return bytes.data();
  };
}

}  // namespace

Tensors Collator::collate(const Device& device, std::span<const Example> examples,
                          std::int64_t rows) const {
  Tensors parts;
  fill_batch(*this, examples, rows, 1, 1, add_pinned(device, parts));
  return parts;
}

void Collator::collate(BatchBuilder& batch, std::span<const Example> examples) const {
  fill_batch(*this, examples, batch.rows(), 1, 1,
             [&](BatchPart part, const Shape& shape, DType dtype) {
               return batch.add(part_names[part], shape, dtype).data();
             });
}

Tensors Collator::parts_of(const Batch& batch) {
  Tensors parts;
  for (const char* name : part_names) parts.push_back(batch.at(name));
  return parts;
}

Tensors Collator::blank(const Device& device, std::int64_t rows, std::int64_t length,
                        std::int64_t label_width) const {
  Tensors parts;
  fill_batch(*this, {}, rows, length, label_width, add_pinned(device, parts));
  return parts;
}

}  // namespace tenon::speech
