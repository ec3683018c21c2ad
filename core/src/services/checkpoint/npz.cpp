#include "services/checkpoint/npz.hpp"

#include <zip.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <mutex>
#include <utility>

namespace tenon::checkpoint {

struct Archive::State {
  Input input;
  std::uint64_t position = 0;
  std::uint64_t budget = max_zip_directory_bytes;  // of bytes that libzip may still read
  // What went wrong below libzip, which sees zeros. Told of an error, it would never read again.
  std::exception_ptr failure;
  zip_error_t source_error{};
  zip_t* zip = nullptr;
  std::mutex mutex;

  ~State() { zip_discard(zip); }

  std::uint64_t read_input(void* data, std::uint64_t wanted) noexcept {
    const std::uint64_t count = std::min(wanted, input.size - position);
    try {
      if (count > budget) {
        refuse("has a list of members past the limit of " +
               std::to_string(max_zip_directory_bytes) + " bytes");
      }
      budget -= count;
      std::memcpy(data, input.read(position, count).data(), count);
    } catch (...) {
      failure = std::current_exception();
      std::memset(data, 0, count);
    }
    position += count;
    return count;
  }

  static zip_int64_t serve(void* user, void* data, zip_uint64_t size, zip_source_cmd_t command) {
    State& state = *static_cast<State*>(user);
    switch (command) {
      case ZIP_SOURCE_SUPPORTS:
        return ZIP_SOURCE_SUPPORTS_SEEKABLE;
      case ZIP_SOURCE_READ:
        return static_cast<zip_int64_t>(state.read_input(data, size));
      case ZIP_SOURCE_SEEK: {
        const zip_int64_t place = zip_source_seek_compute_offset(state.position, state.input.size,
                                                                 data, size, &state.source_error);
        if (place < 0) return -1;
        state.position = static_cast<std::uint64_t>(place);
        return 0;
      }
      case ZIP_SOURCE_TELL:
        return static_cast<zip_int64_t>(state.position);
      case ZIP_SOURCE_STAT:
        static_cast<zip_stat_t*>(data)->valid = ZIP_STAT_SIZE;
        static_cast<zip_stat_t*>(data)->size = state.input.size;
        return sizeof(zip_stat_t);
      case ZIP_SOURCE_ERROR:
        return zip_error_to_data(&state.source_error, data, size);
      default:
        return 0;
    }
  }

  // Call it after each call of libzip.
  void check(bool succeeded, zip_error_t* error, const char* problem) {
    if (failure) std::rethrow_exception(std::exchange(failure, nullptr));
    if (succeeded) return;
    if (zip_error_code_zip(error) == ZIP_ER_MEMORY) throw std::bad_alloc();
    const std::string reason = zip_error_strerror(error);
    zip_error_fini(error);
    zip_error_init(error);
    refuse(problem + (" (" + reason + ")"));
  }

  zip_stat_t describe(std::uint64_t index) {
    zip_stat_t member{};
    check(zip_stat_index(zip, index, 0, &member) == 0, zip_get_error(zip), "is damaged");
    return member;
  }
};

struct Archive::Reading {
  std::shared_ptr<State> state;
  std::uint64_t index = 0;
  std::uint64_t size = 0;
  std::uint64_t position = 0;
  zip_file_t* file = nullptr;

  ~Reading() {
    if (file == nullptr) return;
    const std::lock_guard lock(state->mutex);
    zip_fclose(file);
  }

  std::uint64_t read_some(std::span<std::byte> bytes) {
    const zip_int64_t count = zip_fread(file, bytes.data(), bytes.size());
    state->check(count >= 0, zip_file_get_error(file), "is damaged");
    position += static_cast<std::uint64_t>(count);
    return static_cast<std::uint64_t>(count);
  }

  void read(std::span<std::byte> bytes) {
    while (!bytes.empty()) {
      const std::uint64_t count = read_some(bytes);
      if (count == 0) refuse("is damaged: it is shorter than the archive says");
      bytes = bytes.subspan(count);
    }
  }
};

Archive::Archive(Input input) : state_(std::make_shared<State>()) {
  State& state = *state_;
  state.input = std::move(input);
  zip_error_t error{};
  if (zip_source_t* source = zip_source_function_create(State::serve, &state, &error)) {
    state.zip = zip_open_from_source(source, ZIP_RDONLY, &error);
    if (state.zip == nullptr) zip_source_free(source);
  }
  state.check(state.zip != nullptr, &error,
              "is a truncated or damaged zip archive, such as an .npz file or a PyTorch pickle");
  state.budget = UINT64_MAX;

  const auto count = static_cast<std::uint64_t>(zip_get_num_entries(state.zip, 0));
  std::uint64_t room = state.input.size;
  for (std::uint64_t index = 0; index < count; ++index) {
    const zip_stat_t member = state.describe(index);
    if (std::string_view(member.name).ends_with(".pkl")) {
      refuse("is a PyTorch pickle; Tenon never runs pickles, so convert it to safetensors");
    }
    if (member.comp_size > room) refuse("is damaged: its members overlap, or do not fit in it");
    room -= member.comp_size;
    const std::string subject = "has the member " + in_quotes(member.name);
    if (member.encryption_method != ZIP_EM_NONE ||
        (member.comp_method != ZIP_CM_STORE && member.comp_method != ZIP_CM_DEFLATE)) {
      throw Error(ErrorCode::unsupported,
                  subject + ", which is encrypted, or compressed otherwise than with deflate");
    }
    if (member.size / max_zip_expansion > member.comp_size) {
      refuse(subject + ", which expands past the limit of " + std::to_string(max_zip_expansion) +
             " times");
    }
  }
  for (std::uint64_t index = 0; index < count; ++index) {
    const zip_stat_t member = state.describe(index);
    const std::string_view name = member.name;
    // What tools add when they zip a folder.
    if (name.ends_with('/') || name.starts_with("__MACOSX/")) continue;
    with_context("has the member " + in_quotes(name) + ", which ",
                 [&] { add_member(index, name, member.size); });
  }
  const auto name_of = [](const Member& member) -> const std::string& { return member.entry.name; };
  std::ranges::sort(members_, {}, name_of);
  if (const auto twice = std::ranges::adjacent_find(members_, {}, name_of);
      twice != members_.end()) {
    refuse("has the array " + in_quotes(twice->entry.name) + " twice");
  }
}

void Archive::add_member(std::uint64_t index, std::string_view name, std::uint64_t size) {
  if (!name.ends_with(".npy")) refuse("is not an .npy file");
  Cursor cursor;
  Header header =
      parse_npy({size, [&](std::uint64_t offset, std::uint64_t count) {
                   std::string bytes(count, '\0');
                   read(index, offset, std::as_writable_bytes(std::span{bytes}), cursor);
                   return bytes;
                 }});
  Entry& entry = header.entries.front();
  if (header.data_start + entry.bytes != size) refuse("has bytes after its array");
  entry.name = name.substr(0, name.size() - 4);
  members_.push_back({index, header.data_start, std::move(entry)});
}

void Archive::read(std::uint64_t index, std::uint64_t offset, std::span<std::byte> bytes,
                   Cursor& cursor) const {
  // Taken, so that a read that fails leaves no cursor.
  Cursor reading = std::move(cursor);
  if (!reading || reading->state != state_ || reading->index != index ||
      reading->position > offset) {
    reading = std::make_shared<Reading>();
    reading->state = state_;
    reading->index = index;
  }
  const std::lock_guard lock(state_->mutex);
  if (reading->file == nullptr) {
    reading->size = state_->describe(index).size;
    reading->file = zip_fopen_index(state_->zip, index, 0);
    state_->check(reading->file != nullptr, zip_get_error(state_->zip), "is damaged");
  }
  std::array<std::byte, 16 << 10> skipped;
  while (reading->position < offset) {
    reading->read(std::span{skipped}.first(std::min(skipped.size(), offset - reading->position)));
  }
  reading->read(bytes);
  if (reading->position == reading->size && reading->read_some(skipped) != 0) {
    refuse("is damaged: it is longer than the archive says");
  }
  cursor = std::move(reading);
}

}  // namespace tenon::checkpoint
