#include "services/checkpoint/plan.hpp"

#include <algorithm>

#include "runtime/submit/capture.hpp"
#include "services/checkpoint/commit.hpp"
#include "services/checkpoint/ranges.hpp"

namespace tenon::checkpoint {
namespace {

constexpr std::uint64_t default_shard_bytes = 5'000'000'000;

// The stored bytes [begin, end) of a tensor, which `rank` has.
struct Part {
  std::uint64_t begin;
  std::uint64_t end;
  std::size_t rank;
};

struct Offered {
  Entry entry;
  std::vector<Part> parts;
};

[[noreturn]] void reject(const std::string& problem) {
  throw Error(ErrorCode::invalid_argument, problem);
}

// The format's complaints have the file as their subject.
template <typename Body>
auto about_the_file(Body&& body) {
  return with_context("the file ", std::forward<Body>(body));
}

std::string describe(const Entry& entry) {
  return std::string(dtype_name(entry.dtype)) + " " + to_string(entry.shape);
}

void check_suffix(const Save& save) {
  std::string suffix = save.path.extension();
  for (char& c : suffix) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  // Whoever converts takes the name to choose the format. A plain save may have any name.
  if (save.source ? suffix.empty() || suffix == ".safetensors" : suffix != ".npz") return;
  reject("it would be a safetensors file, not " + save.path.extension().native() +
         "; end the name in .safetensors, .index.json or .npy");
}

void offer_tensor(const std::string& name, DType dtype, const Shape& shape,
                  const detail::SaveSettings& settings, Message& offer) {
  Entry entry{name, cast_dtype(dtype, settings.cast), shape};
  const std::uint64_t bytes = packed_bytes(entry);
  std::uint64_t begin = 0;
  if (const auto found = settings.rows.find(name); found != settings.rows.end()) {
    const auto [first, total] = found->second;
    if (entry.shape.empty() || first < 0 || first > total || entry.shape[0] > total - first) {
      reject("tensor " + in_quotes(name) + ", of shape " + to_string(entry.shape) +
             ", cannot be the rows from " + std::to_string(first) + " on of " +
             std::to_string(total));
    }
    entry.shape[0] = first;
    begin = about_the_file([&] { return packed_bytes(entry); });
    entry.shape[0] = total;
  }
  offer.put(name);
  offer.put(static_cast<std::uint64_t>(entry.dtype));
  offer.put(entry.shape.size());
  for (const std::int64_t extent : entry.shape) offer.put(static_cast<std::uint64_t>(extent));
  offer.put(begin);
  offer.put(begin + bytes);
}

void take_tensors(Message& offer, std::size_t rank, std::map<std::string, Offered>& tensors) {
  while (!offer.at_end()) {
    Entry entry{offer.text(), static_cast<DType>(offer.number())};
    for (std::uint64_t axes = offer.number(); axes > 0; --axes) {
      entry.shape.push_back(static_cast<std::int64_t>(offer.number()));
    }
    entry.bytes = about_the_file([&] { return packed_bytes(entry); });
    Offered& offered = tensors.try_emplace(tensors.end(), entry.name)->second;
    if (offered.parts.empty()) {
      offered.entry = std::move(entry);
    } else if (offered.entry.dtype != entry.dtype || offered.entry.shape != entry.shape) {
      reject("tensor " + in_quotes(entry.name) + " is " + describe(offered.entry) + " on rank " +
             std::to_string(offered.parts[0].rank) + " but " + describe(entry) + " on rank " +
             std::to_string(rank) + "; SaveOptions::part says that a rank has a part of one");
    }
    offered.parts.push_back({offer.number(), offer.number(), rank});
  }
}

// Leaves parts that cover the tensor once. Of ranks with the same part, the least busy writes it.
void choose_writers(Offered& tensor, std::vector<std::uint64_t>& bytes_by_rank) {
  std::erase_if(tensor.parts, [](const Part& part) { return part.begin == part.end; });
  std::sort(tensor.parts.begin(), tensor.parts.end(), [&](const Part& a, const Part& b) {
    return std::tuple(a.begin, bytes_by_rank[a.rank], a.rank) <
           std::tuple(b.begin, bytes_by_rank[b.rank], b.rank);
  });
  const auto same = [](const Part& a, const Part& b) {
    return a.begin == b.begin && a.end == b.end;
  };
  tensor.parts.erase(std::unique(tensor.parts.begin(), tensor.parts.end(), same),
                     tensor.parts.end());
  const Entry& entry = tensor.entry;
  const auto reject_row = [&](std::uint64_t byte, const char* problem) {
    reject("row " + std::to_string(byte * 8 / (entry.bytes * 8 / entry.shape[0])) + " of tensor " +
           in_quotes(entry.name) + " is " + problem);
  };
  std::uint64_t covered = 0;
  for (const Part& part : tensor.parts) {
    if (part.begin < covered) reject_row(part.begin, "in two ranks' differing parts");
    if (part.begin > covered) break;
    covered = part.end;
    bytes_by_rank[part.rank] += part.end - part.begin;
  }
  if (covered != entry.bytes) reject_row(covered, "given by no rank");
}

// The widest dtypes go first, which aligns every tensor for readers that map the file.
void place_data(Plan::Output& output) {
  std::vector<Entry*> order;
  for (Entry& entry : output.header.entries) order.push_back(&entry);
  std::stable_sort(order.begin(), order.end(), [](const Entry* a, const Entry* b) {
    return dtype_bits(a->dtype) > dtype_bits(b->dtype);
  });
  std::uint64_t offset = 0;
  for (Entry* entry : order) {
    entry->offset = offset;
    entry->checksums.resize(block_count(entry->bytes));
    offset += entry->bytes;
  }
}

}  // namespace

std::string Plan::header_bytes(const Output& output) const {
  return about_the_file([&] {
    return format == Format::npy ? write_npy(output.header.entries.front())
                                 : write_safetensors(output.header);
  });
}

Format format_for(const Path& path) {
  if (path.native().ends_with(index_suffix)) return Format::index;
  return path.native().ends_with(".npy") ? Format::npy : Format::safetensors;
}

void make_offer(const Save& save, Message& offer) {
  const Path& path = save.path;
  const detail::SaveSettings& settings = save.settings;
  detail::refuse_in_capture(save.stream, "saving");
  const Format format = format_for(path);
  if (!path.has_filename()) reject("it is a folder; name a file, such as model.safetensors");
  if (settings.shard_bytes && format != Format::index) {
    reject("shards need a path that ends in .index.json, such as model.safetensors.index.json");
  }
  if (format == Format::safetensors) check_suffix(save);
  if (format == Format::npy && !settings.metadata.empty()) reject("an .npy file has no metadata");
  about_the_file([&] { check_metadata(settings.metadata); });
  for (const auto& [name, rows] : settings.rows) {
    if (!save.tensors.contains(name) && !save.streamed.contains(name))
      reject("there are rows for " + in_quotes(name) + ", but no tensor");
  }

  offer.put(path.filename().native());
  offer.put(settings.shard_bytes.value_or(default_shard_bytes));
  offer.put(settings.metadata.size());
  for (const auto& [key, value] : settings.metadata) {
    offer.put(key);
    offer.put(value);
  }
  const auto add = [&](const std::string& name, DType dtype, const Shape& shape) {
    if (format != Format::npy) about_the_file([&] { check_name(name); });
    offer_tensor(name, dtype, shape, settings, offer);
  };
  for (const auto& [name, stored] : save.streamed)
    add(name, stored->entry.dtype, stored->entry.shape);
  const Device device = save.stream.device();
  for (const auto& [name, tensor] : save.tensors) {
    if (!tensor) reject("tensor " + in_quotes(name) + " is an empty handle");
    if (tensor.device() != device) {
      reject("tensor " + in_quotes(name) + " is on " + tensor.device().name() +
             ", but the stream is on " + device.name() + "; clone it there first");
    }
    add(name, tensor.dtype(), tensor.shape());
  }
}

Plan make_plan(std::vector<Message> offers, int rank) {
  std::string file_name;
  std::uint64_t shard_bytes = 0;
  Metadata metadata;
  std::map<std::string, Offered> tensors;
  for (std::size_t from = 0; from < offers.size(); ++from) {
    Message& offer = offers[from];
    const std::string their_name = offer.text();
    const std::uint64_t their_shard_bytes = offer.number();
    Metadata their_metadata;
    for (std::uint64_t count = offer.number(); count > 0; --count) {
      const std::string key = offer.text();
      their_metadata[key] = offer.text();
    }
    if (from == 0) {
      file_name = their_name;
      shard_bytes = their_shard_bytes;
      metadata = std::move(their_metadata);
    } else if (their_name != file_name) {
      reject("rank 0 saves " + in_quotes(file_name) + ", but rank " + std::to_string(from) +
             " saves " + in_quotes(their_name));
    }
    take_tensors(offer, from, tensors);
  }

  Plan plan{format_for(file_name), std::vector<Plan::Output>(1)};
  if (plan.format == Format::npy && tensors.size() != 1) {
    reject("an .npy file holds one tensor, not " + std::to_string(tensors.size()));
  }
  if (plan.format == Format::index && tensors.empty()) reject("shards need at least one tensor");
  std::vector<std::uint64_t> bytes_by_rank(offers.size());
  for (auto& [name, tensor] : tensors) {
    const auto found = std::ranges::find(tensor.parts, static_cast<std::size_t>(rank), &Part::rank);
    const Part own = found == tensor.parts.end() ? Part{} : *found;
    choose_writers(tensor, bytes_by_rank);
    const std::uint64_t filled = plan.outputs.back().data_bytes;
    if (plan.format == Format::index && filled > 0 && filled + tensor.entry.bytes > shard_bytes) {
      plan.outputs.emplace_back();
    }
    Plan::Output& output = plan.outputs.back();
    if (own.begin != own.end) {
      const std::size_t writer = std::ranges::find(tensor.parts, own.begin, &Part::begin)->rank;
      output.shares.push_back({output.header.entries.size(), own.begin, own.end, writer});
    }
    output.data_bytes += tensor.entry.bytes;
    output.header.entries.push_back(std::move(tensor.entry));
  }
  if (plan.outputs.size() > max_shards) {
    reject("it would have more than " + std::to_string(max_shards) + " shards; make them larger");
  }
  std::uint64_t header_bytes = 0;
  for (Plan::Output& output : plan.outputs) {
    output.header.metadata = metadata;
    place_data(output);
    output.header.data_start = plan.header_bytes(output).size();
    header_bytes += output.header.data_start;
    if (header_bytes > max_shard_header_bytes) {
      reject("its shards' headers would together be past the limit of " +
             std::to_string(max_shard_header_bytes) +
             " bytes; save less metadata, or larger shards");
    }
  }
  return plan;
}

}  // namespace tenon::checkpoint
